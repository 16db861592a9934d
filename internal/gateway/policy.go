package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"

	"sluice/internal/secret"
	"sluice/internal/settings"
	"sluice/policy"
)

// loadPolicy returns a source that never holds a policy that would make an open proxy, at first or
// after a reload.
func loadPolicy(s *settings.Settings, config string, key *secret.Key) (*policy.Source, error) {
	source, err := policy.NewSource(config, key)
	if err != nil {
		return nil, err
	}
	return source, source.Require(func(p *policy.Policy) error {
		if p.Guarded() || LoopbackOnly(s.Listen) {
			return nil
		}
		return fmt.Errorf("listen is %s, so Sluice would be an open proxy for anyone who can reach this machine: "+
			"add clients (logins) or allow_from (addresses), or listen on 127.0.0.1", s.Listen)
	})
}

// LoopbackOnly reports whether a listener on address is out of other machines' reach.
func LoopbackOnly(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (g *Gateway) watchPolicy(context.Context) error {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { g.Policy.Watch(ctx, g.options.Reload, g.reloaded) })
	g.onStop(func(context.Context) {
		cancel()
		watching.Wait()
	})
	return nil
}

func (g *Gateway) reloaded(err error) {
	switch _, restart := errors.AsType[*policy.RestartError](err); {
	case restart:
		g.options.Log.Warn(err.Error())
	case err != nil:
		g.options.Log.Error("config not reloaded; the running policy stays", "error", err)
	default:
		g.limiter.Replan()
		g.options.Log.Info("config reloaded", "apis", len(g.Policy.Current().APIs()))
	}
}
