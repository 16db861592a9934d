package redisstore

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/redis/go-redis/v9"

	"sluice/internal/store"
	"sluice/limiter"
)

// signals is who wants to hear of changes.
type signals struct {
	mu        sync.Mutex
	listeners listeners
	awaited   sync.Map // by an order's ID, the func(message) that takes its answers
}

type listeners struct {
	records []func(store.Item)
	budgets func(api string, keys []limiter.Key)
	orders  func(order []byte) int
}

func (g *signals) current() listeners {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.listeners
}

// Watch implements store.Store.
func (s *Store) Watch(notify func(store.Item)) {
	s.signals.mu.Lock()
	defer s.signals.mu.Unlock()
	s.signals.listeners.records = append(s.signals.listeners.records, notify)
}

// Watch implements limiter.SharedStore. It tells only of states that are awaited.
func (b *Budgets) Watch(changed func(api string, keys []limiter.Key)) {
	b.store.signals.mu.Lock()
	defer b.store.signals.mu.Unlock()
	b.store.signals.listeners.budgets = changed
}

// missed tells everyone that changes may have gone unheard.
func (g *signals) missed() {
	l := g.current()
	for _, notify := range l.records {
		notify(store.Item{})
	}
	if l.budgets != nil {
		l.budgets("", nil)
	}
}

// channel returns a channel's name. Channels span a server's databases, so it has the number too.
func (s *Store) channel(topic string) string {
	return s.options.Prefix + ":" + s.database + ":" + topic
}

// subscribe returns once Redis has confirmed the subscription.
func (s *Store) subscribe(ctx context.Context) (*redis.PubSub, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	subscription := s.client.Subscribe(ctx, s.channel("records"), s.channel("budgets"), s.channel("orders"))
	if _, err := subscription.Receive(ctx); err != nil {
		subscription.Close()
		return nil, err
	}
	return subscription, nil
}

// listen passes on signals, and subscribes again whenever the connection ends.
func (s *Store) listen(ctx context.Context, subscription *redis.PubSub) {
	for {
		s.receive(ctx, subscription)
		s.health.hurry()
		for subscription = nil; subscription == nil; subscription, _ = s.subscribe(ctx) { // the heartbeat reports why not
			if !sleep(ctx, retryEvery) {
				return
			}
		}
		s.signals.missed()
	}
}

// receive returns when the connection breaks, or stays silent after a ping.
func (s *Store) receive(ctx context.Context, subscription *redis.PubSub) {
	defer subscription.Close()
	defer context.AfterFunc(ctx, func() { subscription.Close() })()
	for pinged := false; ; {
		received, err := subscription.ReceiveTimeout(ctx, quickTimeout)
		silent := errors.Is(err, os.ErrDeadlineExceeded)
		if silent && !pinged {
			err = subscription.Ping(ctx)
		}
		if pinged = silent; err != nil {
			return
		}
		if signal, ok := received.(*redis.Message); ok {
			s.dispatch(ctx, signal)
		}
	}
}

func (s *Store) dispatch(ctx context.Context, signal *redis.Message) {
	if signal.Channel == s.channel("orders") {
		s.running.Go(func() { s.hear(ctx, signal.Payload) })
		return
	}
	l := s.signals.current()
	if signal.Channel == s.channel("records") {
		for line := range strings.SplitSeq(signal.Payload, "\n") {
			for _, notify := range l.records {
				notify(parseItem(line))
			}
		}
		return
	}
	sender, sealed, _ := strings.Cut(signal.Payload, " ")
	if sender == s.owner || l.budgets == nil {
		return
	}
	var n news
	if plain, err := s.options.Key.Open([]byte(sealed), []byte(signal.Channel)); err == nil && decoder.Unmarshal(plain, &n) == nil {
		l.budgets(n.API, n.Keys)
	}
}

// news is the signal that states have changed.
type news struct {
	_    struct{} `cbor:",toarray"`
	API  string
	Keys []limiter.Key
}

// announce returns the message for some news, or "" if there is none.
func (s *Store) announce(n news) string {
	if len(n.Keys) == 0 {
		return ""
	}
	plain, _ := cbor.Marshal(n) // strings always encode
	return s.owner + " " + string(s.options.Key.Seal(plain, []byte(s.channel("budgets"))))
}
