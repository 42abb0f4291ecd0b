package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lagAfter is how long a server may lack a write before that is reported.
	lagAfter = 3 * time.Second

	remedyLag = "mend the replication, and let the broker's user log in to every replica and reach a majority of the Sentinels"
)

// coverage is how much of the store's history a failover would keep. The numbers in it
// are those of the first operation that a server lacks.
type coverage struct {
	// next is the least of those of the servers that could become the master.
	next uint64
	// laggard says which server that is, and lagging that it has been behind for long.
	laggard string
	lagging bool
	// absent has those of the other servers. They are worth keeping while there is room,
	// as such a server can be promoted as soon as it returns.
	absent []uint64
}

// unreplicated is the coverage without Sentinel.
var unreplicated = &coverage{next: math.MaxUint64}

func (s *Store) coverage() *coverage {
	if s.group == nil {
		return unreplicated
	}
	return s.group.coverage.Load()
}

// Lag says which server that could become the master has long lacked the latest writes,
// or nothing if none has.
func (s *Store) Lag() string {
	c := s.coverage()
	if !c.lagging {
		return ""
	}
	return fmt.Sprintf("%s; the broker keeps them in memory, and publishers wait once they pass %d MiB; %s", c.laggard, s.journal.limits.most>>20, remedyLag)
}

// awaitReplicas waits until every server that could become the master has every operation.
func (s *Store) awaitReplicas(patience time.Duration) error {
	for deadline := time.Now().Add(patience); s.coverage().next <= s.confirmed.Load(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for the replicas of %s: %s; a failover before it has caught up would lose them", s.where, s.coverage().laggard)
		}
		if err := s.pause(retries.First); err != nil {
			return err
		}
		if err := s.verify(); err != nil { // it may have become the master meanwhile
			return err
		}
	}
	return nil
}

// group is the servers that some Sentinels watch. It points the store at their master,
// and finds out what each of them has.
//
// It asks every Sentinel and subscribes to none. They announce a new master only once the
// other replicas follow it, and the old one takes writes all the while.
type group struct {
	s        *Store
	dial     dialer
	coverage atomic.Pointer[coverage]

	// The rest belongs to whoever calls survey.
	sentinels map[string]*link
	servers   map[string]*member
	followed  report
	confirmed uint64 // the store's, at the last survey
}

// member is a master or a replica.
type member struct {
	link    *link
	next    uint64    // the first operation that it lacked when it last answered
	err     error     // why it did not answer this time
	current time.Time // when it last had all that it could be expected to
}

func newGroup(s *Store, dial dialer) *group {
	g := &group{s: s, dial: dial, sentinels: map[string]*link{}, servers: map[string]*member{}}
	g.coverage.Store(new(coverage))
	g.meet(dial.at.Addrs)
	return g
}

// survey asks the Sentinels, and then the servers.
func (g *group) survey() {
	p, err := g.poll()
	if g.learnSentinels(p) && g.followed.master == "" {
		p, err = g.poll() // the only Sentinel in the URI may be one that missed a failover
	}
	g.follow(p, err)
	if g.followed.master == "" {
		return
	}
	linked := g.learnServers(p)
	g.askServers()
	g.publish(p, linked)
}

// poll asks every Sentinel. The error is that of one that did not answer.
func (g *group) poll() (poll, error) {
	ctx, cancel := context.WithTimeout(g.s.life, firstTimeout)
	defer cancel()
	addresses := slices.Sorted(maps.Keys(g.sentinels))
	reports, errs := make([]report, len(addresses)), make([]error, len(addresses))
	var asked sync.WaitGroup
	for i, address := range addresses {
		asked.Go(func() {
			reports[i], errs[i] = askSentinel(ctx, g.sentinels[address].Client, address, g.dial.at.Master)
			if errs[i] != nil {
				errs[i] = fmt.Errorf("no Sentinel names a master: %s: %s", address, describe(errs[i]))
			}
		})
	}
	asked.Wait()
	reports = slices.DeleteFunc(reports, func(r report) bool { return r.master == "" })
	return newPoll(reports, len(g.dial.at.Addrs)), cmp.Or(errs...)
}

func (g *group) meet(sentinels []string) (news bool) {
	for _, address := range sentinels {
		if g.sentinels[address] == nil {
			g.sentinels[address] = g.dial.sentinel(address)
			news = true
		}
	}
	return news
}

// learnSentinels keeps to those of the URI and those that they know.
func (g *group) learnSentinels(p poll) (news bool) {
	known := slices.Clone(g.dial.at.Addrs)
	for _, r := range p.reports {
		known = append(known, r.peers...)
	}
	if len(p.reports) > 1 { // one alone does not list itself
		for address, l := range g.sentinels {
			if !slices.Contains(known, address) {
				l.close()
				delete(g.sentinels, address)
			}
		}
	}
	return g.meet(known)
}

// follow points the store at the master. Closing the old link ends the calls that wait on it.
func (g *group) follow(p poll, failure error) {
	previous := g.followed.master
	g.followed = p.elect(g.followed)
	var next *link
	switch g.followed.master {
	case "":
		next = g.dial.nowhere(failure)
	case previous:
		return
	default:
		next = g.dial.master(g.followed.master)
	}
	if previous != "" {
		g.s.logger.Info("the Sentinels name a new master", "master", g.followed.master, "previous", previous)
	}
	if old := g.s.master.Swap(next); old != nil {
		old.close()
	}
}

// learnServers adds the servers that are new. If a Sentinel does not list them all, it
// asks the master too, and returns the replicas that are connected to that.
func (g *group) learnServers(p poll) (linked []string) {
	if len(p.reports) == 0 || p.count(func(r report) bool { return !r.complete }) > 0 {
		linked = g.linkedReplicas()
	}
	addresses := slices.Clone(linked)
	for _, r := range p.reports {
		addresses = append(addresses, r.master)
		addresses = slices.AppendSeq(addresses, maps.Keys(r.replicas))
	}
	for _, address := range addresses {
		if g.servers[address] == nil {
			g.servers[address] = &member{link: g.dial.server(address), current: time.Now()}
		}
	}
	return linked
}

func (g *group) linkedReplicas() []string {
	ctx, cancel := context.WithTimeout(g.s.life, firstTimeout)
	defer cancel()
	return replicasIn(parseInfo(g.s.client().Info(ctx, "replication").Val()))
}

// replicasIn reads the lines of INFO that are like "slave0:ip=10.0.0.2,port=6379,state=online".
func replicasIn(info map[string]string) (addresses []string) {
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		replica := instance{}
		for field := range strings.SplitSeq(info["slave"+strconv.Itoa(i)], ",") {
			name, value, _ := strings.Cut(field, "=")
			replica[name] = value
		}
		addresses = append(addresses, addressOf(replica))
	}
	return addresses
}

// askServers reads the mark of each. That, unlike an offset of replication, means the
// same on every server, whichever master it has followed.
func (g *group) askServers() {
	ctx, cancel := context.WithTimeout(g.s.life, firstTimeout)
	defer cancel()
	expected := g.confirmed
	g.confirmed = g.s.confirmed.Load()
	var asked sync.WaitGroup
	for _, m := range g.servers {
		asked.Go(func() {
			reply := m.link.HMGet(ctx, g.s.keys.head, "owner", "op")
			m.err = reply.Err()
			if m.err == nil {
				m.next = 0
				if at := markIn(reply.Val()); at.owner == g.s.token {
					m.next = at.number + 1
				}
			}
			if m.next > expected || !g.s.opened.Load() {
				m.current = time.Now()
			}
		})
	}
	asked.Wait()
}

func (g *group) publish(p poll, linked []string) {
	c := &coverage{next: math.MaxUint64}
	for _, address := range slices.Sorted(maps.Keys(g.servers)) {
		m := g.servers[address]
		alive := m.err == nil || slices.Contains(linked, address)
		if address != g.followed.master && p.rulesOut(address, alive) {
			c.absent = append(c.absent, m.next)
			m.current = time.Now()
			if !alive && !p.lists(address) {
				m.link.close()
				delete(g.servers, address)
			}
		} else if m.next < c.next {
			c.next = m.next
			c.laggard = m.describe(address)
			c.lagging = address != g.followed.master && time.Since(m.current) > lagAfter
		}
	}
	if old := g.coverage.Swap(c); c.lagging && !old.lagging {
		g.s.logger.Warn("a failover would lose the latest writes, so the broker keeps them in memory", "error", c.laggard, "remedy", remedyLag)
	}
}

func (m *member) describe(address string) string {
	if m.err != nil {
		return fmt.Sprintf("the server at %s could become the master, and cannot be asked whether it has the latest writes (%.200s)", address, describe(m.err))
	}
	return fmt.Sprintf("the server at %s could become the master, and lacks the latest writes", address)
}
