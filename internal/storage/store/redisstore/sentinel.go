package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// report is what one Sentinel says. Its user may be allowed no more than to ask for
// the master's address, so the rest can be missing.
type report struct {
	// sentinel is the same for two addresses of one Sentinel.
	sentinel string
	peers    []string // the addresses of the other Sentinels
	counted  bool     // it was allowed to list them

	master string
	epoch  uint64 // rises with each failover

	// replicas says of each address whether this Sentinel might promote it.
	replicas map[string]bool
	complete bool // it knows of no other replicas
}

type instance = map[string]string

func addressOf(i instance) string { return net.JoinHostPort(i["ip"], i["port"]) }

func numberIn(i instance, field string) int64 {
	n, _ := strconv.ParseInt(i[field], 10, 56)
	return n
}

// askSentinel returns the report of the Sentinel at an address.
func askSentinel(ctx context.Context, client *redis.Client, address, name string) (report, error) {
	// The epoch is read before the address, so an old master never comes with a new epoch.
	master := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", name)
	current := redis.NewStringSliceCmd(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
	replicas := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "REPLICAS", name)
	peers := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "SENTINELS", name)
	for _, cmd := range []redis.Cmder{master, current, replicas, peers} {
		err := client.Process(ctx, cmd)
		switch {
		case errors.Is(err, redis.Nil):
			return report{}, fmt.Errorf("it monitors no master called %s", name)
		case err != nil && (cmd == current || !forbidden(err)):
			return report{}, err
		}
	}
	if len(current.Val()) != 2 {
		return report{}, errors.New("it gave no address for the master")
	}

	r := report{
		sentinel: address,
		counted:  peers.Err() == nil,
		master:   net.JoinHostPort(current.Val()[0], current.Val()[1]),
		epoch:    uint64(max(numberIn(master.Val(), "config-epoch"), 0)),
		replicas: map[string]bool{},
		// A replica with "replica-announced no" is left out of the list, and promoted like any other.
		complete: master.Err() == nil && replicas.Err() == nil && numberIn(master.Val(), "num-slaves") == int64(len(replicas.Val())),
	}
	for _, replica := range replicas.Val() {
		r.replicas[addressOf(replica)] = promotable(replica, master.Val())
	}
	for _, peer := range peers.Val() {
		r.peers = append(r.peers, addressOf(peer))
	}
	if r.counted {
		// A Sentinel does not name itself, but no other has the same peers.
		slices.Sort(r.peers)
		r.sentinel = strings.Join(r.peers, ",")
	}
	return r, nil
}

// promotable applies those of Sentinel's rules for choosing a replica that rule one out
// for more than a moment.
func promotable(replica, master instance) bool {
	down := slices.Contains(strings.Split(replica["flags"], ","), "s_down")
	longestBreak := 10*numberIn(master, "down-after-milliseconds") + numberIn(master, "s-down-time")
	stale := longestBreak > 0 && numberIn(replica, "master-link-down-time") > longestBreak
	return !down && !stale && replica["slave-priority"] != "0"
}

// poll is the reports of the Sentinels that answered, one for each.
type poll struct {
	reports []report
	// sentinels is how many there are, counting those that did not answer.
	sentinels int
}

func newPoll(reports []report, configured int) poll {
	var p poll
	for _, r := range reports {
		if slices.ContainsFunc(p.reports, func(other report) bool { return other.sentinel == r.sentinel }) {
			continue
		}
		p.reports = append(p.reports, r)
		p.sentinels = max(p.sentinels, len(r.peers)+1)
		if !r.counted {
			p.sentinels = max(p.sentinels, configured)
		}
	}
	return p
}

func (p poll) count(says func(report) bool) (n int) {
	for _, r := range p.reports {
		if says(r) {
			n++
		}
	}
	return n
}

func (p poll) majority(says func(report) bool) bool { return 2*p.count(says) > p.sentinels }

func names(address string) func(report) bool {
	return func(r report) bool { return r.master == address }
}

// elect returns the report to follow, given the one that has been followed so far. A
// Sentinel that missed a failover cannot lead back to the old master by itself.
func (p poll) elect(followed report) report {
	if len(p.reports) == 0 {
		return followed
	}
	best := slices.MaxFunc(p.reports, func(a, b report) int {
		return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(p.count(names(a.master)), p.count(names(b.master))))
	})
	// Epochs start again when the Sentinels are set up afresh, and are all 0 if they may not be read.
	if followed.master == "" || best.epoch > followed.epoch || p.majority(names(best.master)) {
		return best
	}
	return followed
}

// rulesOut reports whether no Sentinel would now make a server the master. It takes a
// majority to say so, since one that is cut off with the broker sees every replica as down.
// alive is for a server of which the Sentinels say nothing, though they may know it.
func (p poll) rulesOut(address string, alive bool) bool {
	might := func(r report) bool {
		promotable, listed := r.replicas[address]
		return r.master == address || promotable || !listed && !r.complete && alive
	}
	return p.count(might) == 0 && 2*len(p.reports) > p.sentinels
}

func (p poll) lists(address string) bool {
	return p.count(func(r report) bool {
		_, listed := r.replicas[address]
		return listed
	}) > 0
}
