package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// crew is some workers of one queue, each of which connects again when a job has killed it.
type crew struct {
	w       *world
	filter  string
	qos     packet.Options
	options []option
	workers []*client
	kills   func(job string) bool
	done    []string
	deaths  int
}

func (w *world) hire(n int, filter string, qos packet.Options, options ...option) *crew {
	c := &crew{w: w, filter: filter, qos: qos, options: append(options, persistent)}
	for i := range n {
		c.workers = append(c.workers, w.subscriber(fmt.Sprint("worker", i), filter, qos, c.options...))
	}
	w.converge()
	return c
}

// work goes on until the workers have nothing more to do, or have died so often in all.
func (c *crew) work(deaths int) {
	for idle := 0; idle < 4 && c.deaths < deaths; idle++ {
		for i, worker := range c.workers {
			for worker.gather(); len(worker.deliveries) > 0; idle = 0 {
				m := worker.delivery()
				if c.kills(m.payload) {
					c.deaths++
					worker.drop()
					c.workers[i], idle = c.w.resume(worker.name, c.options...), 0
					break
				}
				c.done = append(c.done, m.payload)
				worker.complete(m)
			}
		}
	}
}

// didAllBut checks that each job was done once, but for some.
func (c *crew) didAllBut(jobs []msg, undone ...string) {
	c.w.Helper()
	var want []string
	for _, m := range jobs {
		if !slices.Contains(undone, m.payload) {
			want = append(want, m.payload)
		}
	}
	equal(c.w, "the jobs done", fmt.Sprint(slices.Sorted(slices.Values(c.done))), fmt.Sprint(slices.Sorted(slices.Values(want))))
}

var poisoned = mqtt5.only("super-durable", "memory", "unreliable", "cluster")

func TestPoisonMessageAloneIsSetAside(t *testing.T) {
	for name, row := range map[string]struct {
		workers int
		window  uint32
		qos     byte
		poison  []string
	}{
		"one worker":       {1, 1000, 1, []string{"100"}},
		"one at a time":    {1, 1, 1, []string{"100"}},
		"the first job":    {1, 20, 1, []string{"0"}},
		"three workers":    {3, 1000, 1, []string{"66"}},
		"QoS 2":            {1, 10, 2, []string{"100"}},
		"three in a row":   {2, 10, 1, []string{"50", "51", "52"}},
		"all but the last": {2, 1, 1, []string{"197", "198"}},
	} {
		t.Run(name, func(t *testing.T) {
			poisoned.run(t, func(w *world) {
				crew, jobs := w.hire(row.workers, "$share/g/a", 2, receiveMaximum(row.window)), series("a", row.qos, 200, 0)
				crew.kills = func(job string) bool { return slices.Contains(row.poison, job) }
				pub := w.connect("pub")
				for _, m := range jobs {
					pub.publish(m)
					w.sleep(time.Millisecond) // without persistence, only time tells which came later
				}
				if row.qos == 2 {
					crew.workAtQoS2(15)
				} else {
					crew.work(15 * len(row.poison))
				}
				w.Logf("%d deaths", crew.deaths)
				crew.didAllBut(jobs, row.poison...)
				w.deadLetters(int64(len(row.poison)))
				w.emptied()
				w.nothingDropped()
			})
		})
	}
}

// workAtQoS2 is work for one worker that is sent the PUBREL of a job that it never took.
func (c *crew) workAtQoS2(deaths int) {
	for done := false; !done && c.deaths < deaths; {
		before := c.deaths
		c.work(c.deaths + 1)
		worker := c.workers[0]
		worker.gather()
		for len(worker.replies) > 0 {
			worker.send(ack(packet.PUBCOMP, reply[*packet.Ack](worker).ID))
		}
		done = c.deaths == before
	}
}

func TestConsumerThatFailsOnEverythingCostsNothing(t *testing.T) {
	for _, workers := range []int{1, 2} {
		t.Run(fmt.Sprint(workers), func(t *testing.T) {
			both.only("super-durable", "cluster").run(t, func(w *world) {
				crew, jobs := w.hire(workers, "$share/g/a", 1), series("a", 1, 30, 0)
				crew.kills = func(string) bool { return len(crew.done) >= 10 }
				w.connect("pub").publish(jobs...)
				crew.work(200)
				equal(w, "the count of dead letters", w.status().DeadLetters, 0)

				crew.kills = func(string) bool { return false }
				crew.work(crew.deaths + 1)
				crew.didAllBut(jobs)
				w.deadLetters(0)
			})
		})
	}
}

// Nothing that was published after them has succeeded, though one was in the same instant.
func TestFewThatAllFailAreNotPoison(t *testing.T) {
	mqtt5.only("memory", "super-durable").run(t, func(w *world) {
		crew := w.hire(1, "$share/g/a", 1)
		crew.kills = func(string) bool { return len(crew.done) >= 1 }
		w.connect("pub").publish(series("a", 1, 5, 0)...)
		crew.work(60)
		equal(w, "the deaths and the dead letters", fmt.Sprint(crew.deaths, w.status().DeadLetters), "60 0")
	})
}

func TestMaxDeliveriesGoesByPolicy(t *testing.T) {
	for name, row := range map[string]struct {
		setting, filter string
		deaths, dead    int
	}{
		"a session has no limit":  {"queues.keep_qos0=false", "a", 20, 0},
		"unless it is given one":  {"queues.max_deliveries=2", "a", 4, 1},
		"a group has five":        {"queues.keep_qos0=false", "$share/g/a", 7, 1},
		"unless it is given none": {"queues.max_deliveries=none", "$share/g/a", 20, 0},
	} {
		t.Run(name, func(t *testing.T) {
			mqtt5.with(row.setting).only("super-durable", "window").run(t, func(w *world) {
				crew := w.hire(1, row.filter, 1)
				crew.kills = func(job string) bool { return job == "0" }
				w.connect("pub").publish(series("a", 1, 5, 0)...)
				crew.work(20)
				equal(w, "the number of deaths", crew.deaths, row.deaths)
				w.deadLetters(int64(row.dead))
			})
		})
	}
}

func TestRestartsAreCountedAndNotHeldAgainstAMessage(t *testing.T) {
	mqtt5.restarting().with("queues.max_deliveries=1").only("durable-sigterm", "super-durable-power-cut", "cluster-power-cut").run(t, func(w *world) {
		c, all := w.subscriber("c", "a", 1, persistent), series("a", 1, 2, 0)
		w.connect("pub").publish(all...)
		c.receive(all[0])
		for try := 2; try <= 5; try++ {
			w.restart()
			c = w.resume("c")
			c.receive(all[0].onTry(try))
			c.receive(all[1].onTry(try)) // so the first is not sent alone
		}
	})
}
