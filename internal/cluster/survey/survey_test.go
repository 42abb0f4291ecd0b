package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func onCluster(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t)) })
}

func TestPagesAreThoseOfOneList(t *testing.T) {
	for seed := range uint64(8) {
		onCluster(t, func(t *testing.T, c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			var byID []inspect.Queue
			for _, name := range names {
				for i := range random.IntN(3) * random.IntN(2*partItems) {
					q := c.nodes[name].put(fmt.Sprint(random.IntN(99), "\xff\x00", name, i), random.Int64N(9), true)
					q.Node = name
					byID = append(byID, q)
				}
			}
			slices.SortFunc(byID, func(a, b inspect.Queue) int { return cmp.Compare(a.ClientID, b.ClientID) })
			byDepth := slices.SortedStableFunc(slices.Values(byID), deepestFirst)
			for _, limit := range []int{0, 1, 100, partItems, 700, math.MaxInt} {
				for _, offset := range []int{0, random.IntN(len(byID) + 1), len(byID)} {
					queues, total, err := c.Queues(t.Context(), inspect.QueueQuery{Offset: offset, Limit: limit})
					if err != nil || total != len(byID) || !slices.Equal(queues, window(byDepth, offset, limit)) {
						t.Fatalf("seed %d: Queues(%d, %d) gave the wrong %d of %d, with error %v", seed, offset, limit, len(queues), total, err)
					}
					var after string
					if offset > 0 {
						after = byID[offset-1].ClientID
					}
					clients, err := c.Clients(t.Context(), inspect.ClientQuery{After: after, Limit: limit})
					if err != nil || !slices.EqualFunc(clients, window(byID, offset, limit), func(c inspect.Client, q inspect.Queue) bool { return c.Queue == q }) {
						t.Fatalf("seed %d: Clients(%q, %d) gave the wrong %d, with error %v", seed, after, limit, len(clients), err)
					}
				}
			}
		})
	}
}

func TestAClientOnTwoNodesIsListedOnce(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		for _, name := range names {
			c.nodes[name].put("x", 0, name == "c")
		}
		c.nodes["b"].put("y", 0, true)
		page, err := c.Clients(t.Context(), inspect.ClientQuery{Limit: 2})
		if err != nil || len(page) != 2 || page[0].Node != "c" || page[1].ClientID != "y" {
			t.Errorf("got %+v, %v", page, err)
		}
	})
}

func TestRequestsReachTheOwner(t *testing.T) {
	for _, owner := range names {
		onCluster(t, func(t *testing.T, c *cluster) {
			const id, group = "odd/\xff\x00 ?id", "$share/g/#"
			ctx, n := t.Context(), c.nodes[owner]
			n.put(id, 7, true)
			n.put(group, 9, true)
			want := n.clients[id]
			want.ExpiresInSeconds = new(int64(0))
			n.clients[id], want.Node = want, owner
			if got, err := c.Client(ctx, id); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("Client: %+v, %v; want %+v", got, err, want)
			}
			next := int64(2)
			err := c.Browse(ctx, group, next, func(m *inspect.Message) bool {
				next++
				return reflect.DeepEqual(m, message(next-1))
			})
			if err != nil || next != 9 {
				t.Errorf("Browse stopped at %d: %v", next, err)
			}
			for _, want := range []int64{9, 0} {
				if got, err := c.Purge(ctx, group); got != want || err != nil {
					t.Errorf("Purge: %d, %v; want %d", got, err, want)
				}
			}
			for i, change := range []func(context.Context, string) error{c.Disconnect, c.Delete} {
				if first, again := change(ctx, id), change(ctx, id); first != nil || !errors.Is(again, inspect.ErrNotFound) {
					t.Errorf("change %d: %v, then %v", i, first, again)
				}
			}
		})
	}
}

func TestARequestFollowsAQueueThatMoves(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		c.nodes["b"].put("x", 3, true)
		c.nodes["b"].before = func(_ context.Context, method string) error {
			if method == "Purge" {
				c.nodes["b"].remove("x")
				c.nodes["c"].put("x", 4, true)
			}
			return nil
		}
		if got, err := c.Purge(t.Context(), "x"); got != 4 || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	})
}

func TestErrorsKeepTheirKind(t *testing.T) {
	for _, cause := range []error{inspect.ErrInvalid, inspect.ErrNotFound, inspect.ErrUnavailable, errors.New("disk on fire")} {
		onCluster(t, func(t *testing.T, c *cluster) {
			c.nodes["b"].put("x", 1, true)
			c.nodes["b"].before = func(_ context.Context, method string) error {
				if method == "Delete" {
					return fmt.Errorf("x: %w", cause)
				}
				return nil
			}
			err := c.Delete(t.Context(), "x")
			for _, kind := range kinds {
				if errors.Is(err, kind) != errors.Is(cause, kind) || !strings.Contains(fmt.Sprint(err), "x: "+cause.Error()) {
					t.Errorf("%q became %v", cause, err)
				}
			}
		})
	}
}

func TestAnIncompleteAnswerSaysSo(t *testing.T) {
	leaderless := errors.New("shard 3 has no leader")
	for name, fault := range map[string]struct {
		apply func(*cluster)
		names string
	}{
		"down":   {func(c *cluster) { c.nodes["c"].server.Close(); synctest.Wait() }, `node "c" is unavailable: connection refused`},
		"frozen": {func(c *cluster) { c.nodes["c"].port.frozen.Store(true) }, `node "c" is unavailable: it was silent`},
		"gaps":   {func(c *cluster) { c.gaps.Store(&leaderless) }, leaderless.Error()},
	} {
		onCluster(t, func(t *testing.T, c *cluster) {
			ctx := t.Context()
			c.nodes["b"].put("present", 1, true)
			fault.apply(c)
			_, clientsErr := c.Clients(ctx, inspect.ClientQuery{Limit: 10})
			_, _, queuesErr := c.Queues(ctx, inspect.QueueQuery{Limit: 10})
			_, clientErr := c.Client(ctx, "x")
			_, purgeErr := c.Purge(ctx, "x")
			for i, err := range []error{clientsErr, queuesErr, clientErr, purgeErr, c.Delete(ctx, "x"), c.Disconnect(ctx, "x"), c.Browse(ctx, "x", 0, nil)} {
				if !errors.Is(err, inspect.ErrUnavailable) || errors.Is(err, inspect.ErrNotFound) || !strings.Contains(err.Error(), fault.names) {
					t.Errorf("%s: request %d: %v", name, i, err)
				}
			}
			if w := c.Overview().Warnings; len(w) != 1 || !strings.Contains(w[0], fault.names) {
				t.Errorf("%s: the warnings are %q", name, w)
			}
			began := time.Now()
			if err := c.Delete(ctx, "present"); err != nil || time.Since(began) > 0 {
				t.Errorf("%s: deleting a client of a sound node took %v: %v", name, time.Since(began), err)
			}
		})
	}
}

func TestAGapThatOpensDuringTheCallCounts(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		c.nodes["b"].before = func(context.Context, string) error {
			c.gaps.Store(new(errors.New("cut off")))
			return nil
		}
		_, listErr := c.Clients(t.Context(), inspect.ClientQuery{Limit: 1})
		c.gaps.Store(new(error))
		if _, err := c.Client(t.Context(), "x"); !errors.Is(err, inspect.ErrUnavailable) || !errors.Is(listErr, inspect.ErrUnavailable) {
			t.Errorf("got %v and %v", listErr, err)
		}
	})
}

func TestAChangeWithNoAnswerIsInDoubt(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		c.nodes["b"].put("x", 1, true)
		cancelled := make(chan struct{})
		c.nodes["b"].before = func(ctx context.Context, method string) error {
			if method == "Delete" {
				<-ctx.Done()
				close(cancelled)
			}
			return ctx.Err()
		}
		if err := c.Delete(t.Context(), "x"); !errors.Is(err, inspect.ErrUnavailable) || !strings.Contains(err.Error(), "silent for 30s; the delete may or may not") {
			t.Errorf("got %v", err)
		}
		<-cancelled
	})
}

func TestBrowseGoesAtTheReadersPaceAndEnds(t *testing.T) {
	for how, want := range map[string]error{"stop": nil, "cancel": context.Canceled, "moves": inspect.ErrUnavailable, "owner stops": inspect.ErrUnavailable} {
		onCluster(t, func(t *testing.T, c *cluster) {
			owner := c.nodes["b"]
			owner.put("x", 100_000, true)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := c.Browse(ctx, "x", 0, func(m *inspect.Message) bool {
				if m.Position < 50 && m.Position%4 == 0 { // in all, for longer than readerWait
					time.Sleep(time.Minute)
				}
				if m.Position == 50 {
					switch how {
					case "stop":
						return false
					case "cancel":
						cancel()
					case "moves":
						c.nodes["c"].put("x", 100, true)
						owner.remove("x")
					default:
						owner.server.Close()
					}
				}
				return true
			})
			synctest.Wait()
			if read := owner.browsed.Load(); !errors.Is(err, want) || read < 50 || read > 100 || owner.browsing.Load() != 0 {
				t.Errorf("%s: error %v after the owner read %d messages, and %d calls go on", how, err, read, owner.browsing.Load())
			}
		})
	}
}

func TestOverviewSums(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		for i, name := range names {
			k := int64(i + 1)
			c.nodes[name].overview = inspect.Overview{
				Version: name, Connections: k, Sessions: 10 * k, Queued: 100 * k, Retained: k, Memory: inspect.Room{Used: k},
				Dropped: map[string]uint64{"full": 1, name: 2}, Warnings: []string{"hot"},
				Largest: []inspect.Queue{{Bytes: 10 + k}, {Bytes: k}},
			}
		}
		want := inspect.Overview{
			Nodes: []inspect.Node{
				{Name: "a", Version: "a", Connections: 1, Sessions: 10, Queued: 100, Memory: inspect.Room{Used: 1}},
				{Name: "b", Version: "b", Connections: 2, Sessions: 20, Queued: 200, Memory: inspect.Room{Used: 2}},
				{Name: "c", Version: "c", Connections: 3, Sessions: 30, Queued: 300, Memory: inspect.Room{Used: 3}},
			},
			Version: "a", Connections: 6, Sessions: 60, Queued: 600, Retained: 1, Memory: inspect.Room{Used: 1},
			Dropped: map[string]uint64{"full": 3, "a": 2, "b": 2, "c": 2}, Warnings: []string{"hot", "b: hot", "c: hot"}, Bridges: []inspect.Bridge{},
			Largest: []inspect.Queue{{Bytes: 13, Node: "c"}, {Bytes: 12, Node: "b"}, {Bytes: 11, Node: "a"}, {Bytes: 3, Node: "c"}, {Bytes: 2, Node: "b"}},
		}
		for range 2 {
			if got := c.Overview(); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v\nwant %+v", got, want)
			}
		}
	})
}
