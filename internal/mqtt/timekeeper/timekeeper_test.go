package timekeeper

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// began is the start of every test, in broker time and by the wall clock.
const began clock.Time = 1_800_000_000_000

const day = 24 * time.Hour

// broker is a keeper with a clock that only the test moves.
type broker struct {
	*Keeper
	clock  *handClock
	logged bytes.Buffer
}

type handClock struct{ reading clock.Reading }

func (c *handClock) Now() clock.Time     { return c.reading.Now }
func (c *handClock) Read() clock.Reading { return c.reading }

// restartAfter returns a broker that stopped at began, and was down for a time by its wall clock.
func restartAfter(down time.Duration) *broker {
	start := clock.StartAfter(clock.Reading{Now: began, Wall: int64(began)}, clock.Downtime{}, int64(began.Add(down)))
	b := &broker{clock: &handClock{reading: start.Reading}}
	b.Keeper = New(b.clock, slog.New(slog.NewTextHandler(&b.logged, nil)))
	b.Resume(clock.Downtime{}, start)
	return b
}

// pass and setWall report whether the keeper then wants the time stored.
func (b *broker) pass(d time.Duration) bool {
	b.clock.reading.Now = b.clock.reading.Now.Add(d)
	return b.setWall(d)
}

func (b *broker) setWall(by time.Duration) bool {
	b.clock.reading.Wall += by.Milliseconds()
	return b.Review(b.clock.reading)
}

func (b *broker) warns(text string) bool {
	return strings.Contains(strings.Join(b.Warnings(), "\n"), text)
}

func TestALongOutageAgesOnlyWhatIsOlderAndOnlyAfterTheGrace(t *testing.T) {
	b := restartAfter(2 * day)
	started, due := b.Now(), began.Add(day)
	if !b.TakeUnsaved() || b.TakeUnsaved() {
		t.Error("the outage is not to be stored exactly once")
	}
	if b.pass(clock.Grace-time.Second) || b.TakeAged() || b.Deadline(began, due) != due || !b.warns("an outage of") {
		t.Errorf("in the grace, a deadline has moved by %d ms, and the warnings are %q", due-b.Deadline(began, due), b.Warnings())
	}
	if wall := b.Wall(began); wall != int64(began) {
		t.Errorf("the wall time of an old message is off by %d ms", wall-int64(began))
	}

	if !b.pass(time.Second) || !b.TakeAged() || b.TakeAged() {
		t.Error("the end of the grace is not news, exactly once")
	}
	if b.Deadline(began, due) > b.Now() || b.Age(b.Now(), began) < 2*day.Seconds() || len(b.Warnings()) > 0 {
		t.Errorf("after it, an old message is %v s old, and the warnings are %q", b.Age(b.Now(), began), b.Warnings())
	}
	if age := b.Age(b.Now(), started); age != clock.Grace.Seconds() || b.Deadline(started, due) != due {
		t.Errorf("a message from after the outage is %v s old", age)
	}
	if b.Deadline(began, clock.Never) != clock.Never {
		t.Error("what never expires has a deadline")
	}
}

func TestAnOutageNeverCountsIfTheClockIsSetBackInTime(t *testing.T) {
	b := restartAfter(2 * day)
	b.setWall(-2 * day)
	b.pass(2 * clock.Grace)
	if due := began.Add(day); b.Deadline(began, due) != due || b.TakeAged() || len(b.Warnings()) > 0 {
		t.Errorf("a deadline has moved by %d ms, and the warnings are %q", due-b.Deadline(began, due), b.Warnings())
	}
	if !strings.Contains(b.logged.String(), "no longer in doubt") {
		t.Errorf("the log has only:\n%s", &b.logged)
	}
}

func TestDriftIsNewsOnlyOnceItAddsUpToMoreThanTheSlack(t *testing.T) {
	b := restartAfter(time.Second)
	if b.setWall(Slack) {
		t.Error("drift within the slack is news")
	}
	if !b.setWall(time.Millisecond) {
		t.Error("drift beyond the slack is no news")
	}
	b.TakeUnsaved()
	if b.pass(time.Minute) {
		t.Error("one step is news twice")
	}
}

func TestAClockThatIsFarBehindIsWorthAWarningForADay(t *testing.T) {
	b := restartAfter(time.Second)
	b.setWall(-3 * time.Hour)
	b.pass(day - time.Second)
	if !b.warns("behind a time that it has shown") {
		t.Errorf("the warnings are %q", b.Warnings())
	}
	b.pass(time.Second)
	if len(b.Warnings()) > 0 || strings.Count(b.logged.String(), "far behind") != 1 {
		t.Errorf("after a day the warnings are %q, and the log has:\n%s", b.Warnings(), &b.logged)
	}
}
