package events

import (
	"net/netip"
	"strconv"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/testbed"
)

const manyUsers = 100_000

// BenchmarkManyUsers gives the CPU time that a request of one of many users costs
// this process and Postgres, up to the stored row. It needs Linux.
func BenchmarkManyUsers(b *testing.B) {
	ids, ips, keys := make([]string, manyUsers), make([]netip.Addr, manyUsers), make([]string, manyUsers)
	for i := range ids {
		ips[i] = netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
		ids[i], keys[i] = strconv.Itoa(i), ips[i].String()
	}
	b.Run("events", func(b *testing.B) {
		measureCPU(b, func(r *Recorder) {
			for i := range ids {
				e := refusal()
				e.OccurredAt, e.UserID, e.IP, e.Path = time.Now(), ids[i], ips[i], "/api/cnpj/00000000000191"
				r.Record(e, keys[i])
				if i%10_000 == 0 {
					r.flush()
				}
			}
			r.flush()
		})
	})
	b.Run("usage", func(b *testing.B) {
		measureCPU(b, func(r *Recorder) {
			for _, id := range ids {
				r.Count(admitted(id))
			}
			r.usage[0].sums.since = time.Now().Add(-maxUsageInterval) // so that a slow machine spools nothing
			r.usage[0].flush()
		})
	})
}

func measureCPU(b *testing.B, round func(*Recorder)) {
	pg := testbed.StartPostgres(b)
	r, err := NewRecorder(Options{Postgres: pg.URL, SpoolDir: b.TempDir()}, new(Counts), zap.NewNop())
	must(b, err)
	defer r.Close()
	microseconds := func() (own, postgres float64) {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		must(b, pg.Pool.QueryRow(b.Context(), `SELECT sum(split_part(pg_read_file('/proc/' || pid || '/schedstat', 0, 99, true), ' ', 1)::float8) / 1000
			FROM pg_stat_activity`).Scan(&postgres))
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1000, postgres
	}
	round(r)
	ownBefore, postgresBefore := microseconds()
	for b.Loop() {
		round(r)
		must(b, r.Fault())
	}
	own, postgres := microseconds()
	b.ReportMetric((own-ownBefore)/float64(b.N*manyUsers), "go-µs/request")
	b.ReportMetric((postgres-postgresBefore)/float64(b.N*manyUsers), "postgres-µs/request")
}

func BenchmarkRepeatedRefusal(b *testing.B) {
	r, err := NewRecorder(Options{}, new(Counts), zap.NewNop())
	must(b, err)
	defer r.Close()
	e := refusal()
	for b.Loop() {
		r.Record(e, "2001:db8::/64")
	}
}
