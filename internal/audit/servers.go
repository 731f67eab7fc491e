package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
)

const inspectionTimeout = 5 * time.Second

// Servers warns of what is wrong with the servers' settings and the files. A
// server that does not answer keeps its last warnings: its outage shows elsewhere.
func Servers(ctx context.Context, l *limiter.Limiter) {
	Files(l)

	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	var inspections sync.WaitGroup
	inspections.Go(func() { eviction(ctx, l) })
	inspections.Go(func() {
		if texts, err := l.Resolver.Inspect(ctx); err == nil {
			l.Warnings.Replace("lookups", texts...)
		}
	})
	inspections.Wait()
}

func eviction(ctx context.Context, l *limiter.Limiter) {
	policies, err := l.Store.EvictionPolicies(ctx)
	if err != nil {
		return
	}
	var texts []string
	for _, policy := range policies {
		if policy != "noeviction" {
			texts = append(texts, "redis: maxmemory-policy is "+policy+", so a full Redis would drop counters and hand out quota; set noeviction")
		}
	}
	l.Warnings.Replace("eviction", texts...)
}

// Files warns of a secret's file that has changed, and of a spool that cannot be written.
func Files(l *limiter.Limiter) {
	var texts []string
	for _, rules := range l.RuleSets {
		for _, path := range rules.Files.Changed() {
			texts = append(texts, fmt.Sprintf("the file %s has changed, and its old content is still in use; "+
				"run `caddy reload --force`, since a plain reload skips a configuration whose text is the same", path))
		}
		if !rules.Events.ToPostgres {
			continue
		}
		folder := filepath.Join(rules.Events.Spool, l.Name)
		if err := tryWriting(folder); err != nil {
			texts = append(texts, fmt.Sprintf("events: spool: %s cannot be written (%v), so events would be lost while Postgres is down; "+
				"let Caddy's user write there, or name another folder with `spool`", folder, err))
		}
	}
	l.Warnings.Replace("files", texts...)
}

// tryWriting creates no folder, which would belong to whoever runs `check`.
// Where the folder is missing, it tries the nearest one above.
func tryWriting(folder string) error {
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) && filepath.Dir(folder) != folder {
		return tryWriting(filepath.Dir(folder))
	}
	file, err := os.CreateTemp(folder, ".write-test")
	if err != nil {
		return errors.Unwrap(err) // without the file's random name
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}
