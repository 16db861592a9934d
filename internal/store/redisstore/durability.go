package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"sluice/internal/store"
)

// readSettings returns nothing for a server that hides its settings. Once the operator has
// vouched for it, it is not asked again. Until then jobs are refused, and it may yet be made to tell.
func (s *Store) readSettings(ctx context.Context, server *redis.Client, history string) (map[string]string, error) {
	s.servers.mu.Lock()
	hidden := s.servers.histories[history]
	s.servers.mu.Unlock()
	if hidden && s.options.Durable {
		return nil, nil
	}
	get := redis.NewMapStringStringCmd(ctx, "config", "get", "appendonly", "appendfsync", "no-appendfsync-on-rewrite", "maxmemory-policy")
	if err := server.Process(ctx, get); !forbidden(err) {
		return get.Val(), err
	}
	s.servers.mu.Lock()
	defer s.servers.mu.Unlock()
	if _, known := s.servers.histories[history]; known {
		s.servers.histories[history] = true
	}
	return nil, nil
}

// judge says why a server should be given no more jobs, if there is a reason.
func (s *Store) judge(fields info, settings map[string]string) error {
	var changes []string
	for _, safe := range [][2]string{{"appendonly", "yes"}, {"appendfsync", "always"}, {"no-appendfsync-on-rewrite", "no"}} {
		if value := settings[safe[0]]; value != "" && value != safe[1] {
			changes = append(changes, "`"+safe[0]+" "+safe[1]+"`")
		}
	}
	used, room := number(fields["used_memory"]), number(fields["maxmemory"])
	// The volatile policies spare records, but not budgets, pauses or the leases of living replicas.
	policy := cmp.Or(settings["maxmemory-policy"], fields["maxmemory_policy"])
	if strings.HasPrefix(policy, "allkeys") || strings.HasPrefix(policy, "volatile") && room > 0 {
		changes = append(changes, "`maxmemory-policy noeviction`")
	}
	switch limit := s.options.MaxBytes; {
	case len(changes) > 0:
		return fmt.Errorf("%w: set %s in Redis", store.ErrVolatile, strings.Join(changes, " and "))
	case (settings["appendonly"] == "" || settings["appendfsync"] == "") && !s.options.Durable:
		return fmt.Errorf("%w: Redis does not let Sluice read its settings; if it keeps every write that it acknowledges "+
			"and evicts nothing, set `redis_durable: true`", store.ErrVolatile)
	case room > 0 && used >= room/10*9: // the rest is for budgets, and for jobs to record how they ended
		return fmt.Errorf("%w: delete jobs that have ended, or raise `maxmemory` in Redis", store.ErrFull)
	case limit > 0 && used >= limit:
		return fmt.Errorf("%w at %s: delete jobs that have ended, or raise limits.store_bytes", store.ErrFull, humanize.IBytes(uint64(limit)))
	}
	return nil
}

// Accepting implements store.Store, by what the latest heartbeat found. It also fails while Redis
// is away.
func (s *Store) Accepting(context.Context) error {
	if err := s.reachable(); err != nil {
		return err
	}
	s.servers.mu.Lock()
	defer s.servers.mu.Unlock()
	return s.servers.refusal
}
