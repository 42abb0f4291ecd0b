package auth

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The bounds on what logins may take from the clients that are connected.
const (
	// A waiting login weighs its goroutine and its text. Past these it is refused at once.
	loginWeight  = 4 << 10
	maxWaiting   = 48 << 20
	maxFromHost  = 32 << 20
	maxHashers   = 4    // each may hold the memory of an Argon2 hash
	hashingShare = 0.25 // of all cores
	hashingBurst = 250 * time.Millisecond
	// Past this many refusals a second the rest are held back, since clients that
	// are refused at once come back at once.
	refusalRate = 200
)

var errBusy = fmt.Errorf("%w: too many are waiting; try again later", ErrUnavailable)

// loginLimiter is where logins wait while they are checked.
type loginLimiter struct {
	patience time.Duration // how long a login may stay
	procs    int
	hashers  *turnstile
	hashing  *rate.Limiter // in microseconds of one core
	refusals *rate.Limiter

	open   context.Context
	cancel context.CancelFunc
	checks sync.WaitGroup

	mu     sync.Mutex
	weight int
	byHost map[string]int
}

func newLoginLimiter(patience time.Duration, procs int) *loginLimiter {
	l := &loginLimiter{
		patience: patience,
		procs:    procs,
		hashers:  newTurnstile(min((procs+3)/4, maxHashers)),
		hashing:  rate.NewLimiter(rate.Limit(1e6*hashingShare*float64(procs)), int(hashingBurst.Microseconds())),
		refusals: rate.NewLimiter(refusalRate, refusalRate),
		byHost:   map[string]int{},
	}
	l.open, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *loginLimiter) close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.checks.Wait()
}

// start runs a check and then done on a goroutine, unless the limiter is full.
func (l *loginLimiter) start(host string, size int, check func(context.Context) (*Grant, error), done func(*Grant, error)) bool {
	weight := loginWeight + size
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open.Err() != nil || l.weight+weight > maxWaiting || l.byHost[host]+weight > maxFromHost {
		return false
	}
	l.weigh(host, weight)
	l.checks.Go(func() {
		ctx, cancel := context.WithTimeout(l.open, l.patience)
		defer cancel()
		grant, err := check(ctx)
		if err != nil {
			l.holdRefusal(ctx)
		}
		l.mu.Lock()
		l.weigh(host, -weight)
		l.mu.Unlock()
		done(grant, err)
	})
	return true
}

func (l *loginLimiter) weigh(host string, change int) {
	l.weight += change
	if l.byHost[host] += change; l.byHost[host] == 0 {
		delete(l.byHost, host)
	}
}

// holdRefusal waits for a refusal's turn, or if that is too far off, for all of
// the time that the login has left.
func (l *loginLimiter) holdRefusal(ctx context.Context) {
	if l.refusals.Wait(ctx) != nil {
		<-ctx.Done()
	}
}

// compute runs work that keeps some threads busy, within the share of the cores
// that logins have. Work is paid for afterwards, by a rest before the next.
func (l *loginLimiter) compute(ctx context.Context, host string, threads int, work func()) error {
	if err := l.hashers.enter(ctx, host); err != nil {
		return err
	}
	began := time.Now()
	work()
	now := time.Now()
	var rest time.Duration
	for owed := int(now.Sub(began).Microseconds()) * min(threads, l.procs); owed > 0; owed -= l.hashing.Burst() {
		rest = l.hashing.ReserveN(now, min(owed, l.hashing.Burst())).DelayFrom(now)
	}
	if rest == 0 {
		l.hashers.leave()
	} else {
		time.AfterFunc(rest, l.hashers.leave)
	}
	return nil
}

// hostOf returns the party that an address belongs to. In IPv6 each has a /64.
func hostOf(remote string) string {
	address, err := netip.ParseAddrPort(remote)
	if err != nil {
		return remote
	}
	ip := address.Addr().Unmap()
	if ip.Is6() {
		return netip.PrefixFrom(ip, 64).Masked().String()
	}
	return ip.String()
}
