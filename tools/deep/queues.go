package main

import (
	"context"
	"fmt"
	"time"
)

const smallPayload = 256

// depth fills one queue, on a broker each for the shallow and the deep figure.
// The deep one is then killed and drained.
func depth(ctx context.Context, o *options, t *table) error {
	const limit = 150 << 20
	s, shallow, deep := newSeries("depth", 1, smallPayload), o.scaled(1_000_000), o.scaled(10_000_000)
	var baseline int64
	err := o.withBroker(ctx, nil, func(b *broker) error {
		rate, err := b.fill(s, 1, shallow)
		if err != nil {
			return err
		}
		if baseline, err = b.peakResident(); err != nil {
			return err
		}
		t.note("Fill rate, "+count(shallow)+" messages of 256 bytes", perSecond(rate))
		t.note("Peak resident, "+count(shallow)+" queued", mebibytes(baseline))
		_, err = b.drain(s, 0, shallow)
		return err
	})
	if err != nil {
		return err
	}

	return o.withBroker(ctx, nil, func(b *broker) error {
		diskPeak := b.watchDisk()
		fillRate, err := b.fill(s, 1, deep)
		if err != nil {
			return err
		}
		resident, err := b.peakResident()
		if err != nil {
			return err
		}
		ready, err := b.Crash(ctx)
		if err != nil {
			return err
		}
		ratio := float64(resident) / float64(baseline)
		t.note("Fill rate, "+count(deep)+" messages of 256 bytes", perSecond(fillRate))
		t.resident("Peak resident, "+count(deep)+" queued", resident, limit)
		t.judge("Ratio of the two peaks", fmt.Sprintf("%.2f×", ratio), "at most 1.25×", ratio <= 1.25)
		t.judge("Ready after kill -9", seconds(ready), "under 3 s", ready < 3*time.Second)

		drainRate, err := b.drain(s, 0, deep)
		if err != nil {
			return err
		}
		if resident, err = b.peakResident(); err != nil {
			return err
		}
		t.checked(deep)
		t.note("Drain rate", perSecond(drainRate))
		t.judge("Drain rate against fill rate", percent(drainRate/fillRate), "at least 50%", drainRate >= fillRate/2)
		t.resident("Peak resident, recovering and draining", resident, limit)

		settled, took, err := b.settle(o.settle)
		if err != nil {
			return err
		}
		peak, err := diskPeak()
		if err != nil {
			return err
		}
		share := float64(settled) / float64(peak)
		t.note("Data directory at its peak", megabytes(peak))
		t.note("Data directory, settled "+seconds(took)+" after the drain", megabytes(settled))
		t.judge("Settled against peak", percent(share), "under 5%", share < 0.05)
		return nil
	})
}

// spread gives each of many sessions a short queue, a message at a time.
func spread(ctx context.Context, o *options, t *table) error {
	const each, sample, limit = 100, 1000, 1 << 30
	sessions := o.scaled(100_000)
	s := newSeries("spread", sessions, smallPayload)
	return o.withBroker(ctx, nil, func(b *broker) error {
		rate, err := b.fill(s, sessions, sessions*each)
		if err != nil {
			return err
		}
		resident, err := b.peakResident()
		if err != nil {
			return err
		}
		t.note("Fill rate, "+count(sessions*each)+" messages over "+count(sessions)+" sessions", perSecond(rate))
		t.resident("Peak resident", resident, limit)
		ready, err := b.Crash(ctx)
		if err != nil {
			return err
		}
		t.note("Ready after kill -9", seconds(ready))

		checked, err := b.drainSample(s, sessions, sample, each)
		if err != nil {
			return err
		}
		if resident, err = b.peakResident(); err != nil {
			return err
		}
		t.checked(checked)
		t.resident("Peak resident, recovering and draining a sample", resident, limit)
		return nil
	})
}

// shared queues the same large messages for many sessions.
func shared(ctx context.Context, o *options, t *table) error {
	const sample = 5
	s, subscribers, messages := newSeries("shared", 1, 100_000), o.scaled(1000), o.scaled(1000)
	return o.withBroker(ctx, nil, func(b *broker) error {
		diskPeak := b.watchDisk()
		if _, err := b.fill(s, subscribers, messages); err != nil {
			return err
		}
		// The queues' entries reach the disk with the next checkpoint.
		if _, _, err := b.settle(o.settle); err != nil {
			return err
		}
		peak, err := diskPeak()
		if err != nil {
			return err
		}
		t.judge("Data directory at its peak, "+count(messages)+" messages of 100 KB for "+count(subscribers)+" sessions",
			megabytes(peak), "under 200 MB", peak < 200e6)
		checked, err := b.drainSample(s, subscribers, sample, messages)
		if err == nil {
			t.checked(checked)
		}
		return err
	})
}

// buffer spills one queue of a broker that does not persist, and takes it back.
func buffer(ctx context.Context, o *options, t *table) error {
	const size = 1000
	s, messages := newSeries("buffer", 1, size), o.scaled(500e6/size)
	settings := []string{"persistence.enabled=false", "queues.memory_limit=32Mi", "disk_buffer.max_size=1G"}
	return o.withBroker(ctx, settings, func(b *broker) error {
		fillRate, err := b.fill(s, 1, messages)
		if err != nil {
			return err
		}
		spilled, err := b.diskUsed()
		if err != nil {
			return err
		}
		t.note("Fill rate, "+megabytes(int64(messages)*size)+" in messages of 1 KB", perSecond(fillRate))
		t.note("Spilled to disk", megabytes(spilled))
		drainRate, err := b.drain(s, 0, messages)
		if err != nil {
			return err
		}
		resident, err := b.peakResident()
		if err != nil {
			return err
		}
		t.checked(messages)
		t.note("Drain rate", perSecond(drainRate))
		t.resident("Peak resident", resident, 200<<20)
		return nil
	})
}
