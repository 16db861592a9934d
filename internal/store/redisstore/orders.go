package redisstore

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/fxamacker/cbor/v2"

	"sluice/limiter"
)

// answerTime is how long replicas have to carry out an order.
const answerTime = 2 * time.Second

// A Tally is what the other replicas made of an order.
type Tally struct {
	Sum      int // of their answers
	Answered int
	Silent   int // they were sent it and did not answer; a Cluster does not tell of them all
}

// A message is an order to the other replicas, or one's answer to it.
type message struct {
	_        struct{} `cbor:",toarray"`
	ID, From string
	Order    []byte          // nil in an answer
	Expires  limiter.Instant // so that a replica that stalled does not act on what has come since
	Answer   int
}

// Obey sets what this replica does with the orders of others. Until then it answers zero.
func (s *Store) Obey(do func(order []byte) int) {
	s.signals.mu.Lock()
	defer s.signals.mu.Unlock()
	s.signals.listeners.orders = do
}

// Order has every other replica that is in touch with Redis carry out an order.
func (s *Store) Order(ctx context.Context, order []byte) (Tally, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	id, answers := rand.Text(), make(chan message)
	s.signals.awaited.Store(id, func(answer message) {
		select {
		case answers <- answer:
		case <-ctx.Done():
		}
	})
	defer s.signals.awaited.Delete(id)
	reached, err := s.publish(ctx, message{ID: id, Order: order, Expires: limiter.At(s.Now().Add(answerTime))})
	if err != nil {
		return Tally{}, err
	}
	// A Cluster counts only the subscribers of one node, so there all of answerTime is waited out.
	others, sum, heard := reached-1, 0, map[string]bool{}
	for ctx.Err() == nil && (s.cluster != nil || len(heard) < others) {
		select {
		case answer := <-answers:
			sum, heard[answer.From] = sum+answer.Answer, true
		case <-ctx.Done():
		}
	}
	return Tally{Sum: sum, Answered: len(heard), Silent: max(0, others-len(heard))}, nil
}

// publish returns how many subscribers the message was sent to.
func (s *Store) publish(ctx context.Context, m message) (reached int, err error) {
	m.From = s.owner
	plain, _ := cbor.Marshal(m) // strings and numbers always encode
	channel := s.channel("orders")
	err = s.call(ctx, quickTimeout, func(ctx context.Context) error {
		n, err := s.client.Publish(ctx, channel, s.options.Key.Seal(plain, []byte(channel))).Result()
		reached = int(n)
		return err
	})
	return reached, err
}

// hear carries out another replica's order, or passes on its answer.
func (s *Store) hear(ctx context.Context, sealed string) {
	var m message
	plain, err := s.options.Key.Open([]byte(sealed), []byte(s.channel("orders")))
	if err != nil || decoder.Unmarshal(plain, &m) != nil || m.From == s.owner {
		return
	}
	if m.Order == nil {
		if take, ok := s.signals.awaited.Load(m.ID); ok {
			take.(func(message))(m)
		}
		return
	}
	if limiter.At(s.Now()) > m.Expires {
		return
	}
	answer := message{ID: m.ID}
	if do := s.signals.current().orders; do != nil {
		answer.Answer = do(m.Order)
	}
	_, _ = s.publish(ctx, answer) // the sender reports an answer that is missing
}
