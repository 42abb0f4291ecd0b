package layout

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func everyone(*Member) bool { return true }

func newMember(slot, replicas int) Member {
	name := fmt.Sprint("n", slot)
	return Member{Slot: slot, Name: name, Address: name, ID: uint64(100 + slot), Settings: Settings{Version: 1, ReplicaCount: replicas}}
}

func clusterOf(nodes, replicas int) State {
	var members []Member
	for slot := range nodes {
		members = append(members, newMember(slot, replicas))
	}
	return Bootstrap(7, members, true)
}

// spread returns how many replicas each member has, and how many shards it leads.
func spread(c *State) (replicas, leads []int) {
	replicas, leads = make([]int, len(c.Members)), make([]int, len(c.Members))
	for _, slots := range c.Placement {
		leads[slots[0]]++
		for _, slot := range slots {
			replicas[slot]++
		}
	}
	return replicas, leads
}

func TestGrowthIsEvenAndMovesLittle(t *testing.T) {
	for replicas := 1; replicas <= 5; replicas++ {
		c := clusterOf(1, replicas)
		for slot := 1; slot < config.MaxNodes; slot++ {
			before := c.Placement
			c.Members = append(c.Members, newMember(slot, replicas))
			c.Placement = c.Plan(everyone)
			copied := 0
			for group, slots := range c.Placement {
				for _, s := range slots {
					if !slices.Contains(before[group], s) {
						copied++
					}
				}
			}
			founded := clusterOf(slot+1, replicas)
			for how, c := range map[string]*State{"grown": &c, "founded": &founded} {
				held, led := spread(c)
				if slices.Max(held)-slices.Min(held) > 1 || slices.Max(led)-slices.Min(led) > 1 {
					t.Errorf("%s with replica count %d: replicas %v, leads %v", how, replicas, held, led)
				}
			}
			if held, _ := spread(&c); copied > held[slot]+1 { // evening out may take a detour
				t.Errorf("replica count %d: %d copies give node %d its %d", replicas, copied, slot, held[slot])
			}
		}
	}
}

func TestAnyPlanIsSoundAndFinal(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		c := clusterOf(1+r.IntN(9), 1+r.IntN(3))
		staying, zones := 0, map[string]bool{}
		for i := range c.Members {
			m := &c.Members[i]
			m.Zone, m.Absent = fmt.Sprint("zone", r.IntN(4)), r.IntN(6) == 0
			if i > 0 && r.IntN(3) == 0 {
				m.Desired = Desired(1 + r.IntN(2))
			}
			if m.Desired != Leaving {
				staying++
			}
			if m.reluctance() == 0 {
				zones[m.Zone] = true
			}
		}
		c.Placement = c.Plan(everyone)
		if again := c.Plan(everyone); !c.possible() || !slices.EqualFunc(again[:], c.Placement[:], slices.Equal) {
			t.Fatalf("seed %d: %v, and then %v", seed, c.Placement, again)
		}
		size := min(2*c.ReplicaCount-1, staying)
		for group, slots := range c.Placement {
			used, worst := map[string]bool{}, 0
			for _, slot := range slots {
				used[c.InSlot(slot).Zone], worst = true, max(worst, c.InSlot(slot).reluctance())
			}
			passedOver := c.Find(func(m *Member) bool { return m.reluctance() < worst && !c.Places(group, m) })
			if len(slots) != size || len(used) < min(size, len(zones)) || passedOver != nil {
				t.Fatalf("seed %d: shard %d is on %v of %+v", seed, group, slots, c.Members)
			}
		}
	}
}

func TestALeaverStaysUntilAnotherCanTakeItsPlace(t *testing.T) {
	c := clusterOf(4, 2)
	c.Members[0].Desired = Leaving
	next := c.Plan(func(m *Member) bool { return m.Slot != 3 })
	for group := range shard.Count {
		if stays := slices.Contains(next[group], 0); len(next[group]) != 3 || stays == slices.Contains(c.Placement[group], 3) {
			t.Errorf("shard %d goes from %v to %v", group, c.Placement[group], next[group])
		}
	}
}

// controlRecords returns one of each kind, in an order in which each takes effect.
func controlRecords(c *State) []func() []byte {
	s := Settings{Zone: "east", Version: 1, ReplicaCount: 2}
	return []func() []byte{
		func() []byte { return c.AdmitRecord(Member{ID: 9, Name: "new", Address: "there", Settings: s}) },
		func() []byte { return JoinRecord(c.WithID(9), 5, s) },
		func() []byte { return TicketRecord(c.WithID(9), true) },
		func() []byte { return ExpelRecord(c.WithID(9)) },
		func() []byte { return AbsentRecord(c.WithID(9)) },
		func() []byte { return ReplaceRecord(c.WithID(9), 10, "elsewhere") },
		func() []byte { return c.AssignRecord(c.WithID(100), Leaving) },
		func() []byte { return c.PlaceRecord(new(c.Plan(everyone))) },
		func() []byte { return c.DismissRecord(c.WithID(100)) },
	}
}

type goldenControl struct {
	First, Last []byte
	Records     [][]byte
}

func TestGoldenControlRecords(t *testing.T) {
	var g goldenControl
	sample, err := os.ReadFile("testdata/control1.json")
	must(t, errors.Join(err, json.Unmarshal(sample, &g)))
	d := store.NewDecoder(g.First)
	c := Decode(&d)
	builders := controlRecords(&c)
	for i, record := range g.Records {
		// The planner is no part of the format.
		if built := builders[i](); !slices.Equal(built, record) && record[0] != recordPlace {
			t.Errorf("a record of type %d is now written as %x", record[0], built)
		}
		must(t, c.Apply(record))
		once := c.Clone()
		must(t, once.Apply(record))
		if !slices.Equal(once.Members, c.Members) {
			t.Errorf("a record of type %d takes effect twice", record[0])
		}
	}
	want := Member{Slot: 3, Name: "new", Address: "elsewhere", ID: 10, Settings: Settings{Zone: "east", Version: 1, ReplicaCount: 2}, Nonce: 5, Joins: 1, Absent: true}
	if !slices.Equal(c.Append(nil), g.Last) || len(c.Members) != 3 || c.Members[2] != want {
		t.Errorf("the records now lead to %+v", c)
	}
}

func FuzzControlRecord(f *testing.F) {
	c := clusterOf(3, 2)
	for _, record := range controlRecords(&c) {
		f.Add(c.Append(nil), record())
		must(f, c.Apply(record()))
	}
	f.Fuzz(func(t *testing.T, state, record []byte) {
		d := store.NewDecoder(state)
		c := Decode(&d)
		if c.Cluster == 0 || c.Apply(record) != nil {
			return
		}
		c.Placement = c.Plan(everyone)
		d = store.NewDecoder(c.Append(nil))
		if Decode(&d); d.Err() != nil {
			t.Errorf("it has led to %+v, which cannot be read back", c)
		}
	})
}

func TestRefusesAnImpossibleCluster(t *testing.T) {
	for name, spoil := range map[string]func(*State){
		"a shard with no voters": func(c *State) { c.Placement[3] = nil },
		"a voter with no id":     func(c *State) { c.Members[0].ID = 0 },
		"one id for two":         func(c *State) { c.Members[0].ID = c.Members[1].ID },
		"no cluster id":          func(c *State) { c.Cluster = 0 },
	} {
		c := clusterOf(2, 2)
		spoil(&c)
		d := store.NewDecoder(c.Append(nil))
		Decode(&d)
		if d.Err() == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
