package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	bt "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const clusterGoldenPath = "testdata/version2.holdfast"

// replicas is all the shards of a cluster, which a test stops between any two records.
type replicas struct {
	*shard.State
	t testing.TB
}

type record interface{ Append([]byte) []byte }

type encoded []byte

func (e encoded) Append(dst []byte) []byte { return append(dst, e...) }

func (r replicas) enter(part int, records ...record) {
	entry := shard.Origin{Version: 1, Epoch: 20, Number: r.LastFrom(part, 0).Number + 1}.Append(nil)
	for _, record := range records {
		entry = record.Append(entry)
	}
	_, err := r.ApplyEntry(part, 1, entry, 0)
	bt.Must(r.t, err)
}

func (r replicas) open(name, filter string, options packet.Options, group shard.ID) shard.ID {
	id := r.NewID(name)
	r.enter(id.Shard(), shard.Open{Session: id, Durable: true, Expiry: shard.NeverExpires, Window: 10, ClientID: name},
		shard.Subscribe{Session: id, Filter: filter, Options: options, Group: group})
	return id
}

func body(topic, payload string, qos byte) store.Body {
	return store.Body{Topic: []byte(topic), Payload: []byte(payload), QoS: qos}
}

func publish(to shard.ID, b store.Body) record {
	return &shard.Publish{Body: b, Targets: []shard.Target{{Queue: to, QoS: b.QoS}}}
}

// midway has one of each thing that can be on its way between two shards.
func midway(t testing.TB) replicas {
	r := replicas{shard.NewReplicated(&store.Memory{Limit: 1 << 20}, nil, func(int, *shard.Fact) {}), t}

	// An item of an outbox has reached one of its two targets.
	reached, missed, sender := r.open("reached", "news", 1, 0), r.open("missed", "news", 1, 0), r.open("sender", "news", 1|packet.NoLocal, 0)
	if reached.Shard() == missed.Shard() {
		t.Fatal("the targets are in one shard")
	}
	news := body("news", "posted", 2)
	r.enter(sender.Shard(), &shard.Post{Publisher: sender, Body: news}, shard.Inbound{Session: sender, PacketID: 9, Awaiting: true})
	news.QoS = 1
	r.enter(reached.Shard(), encoded(shard.Once{Source: sender.Shard(), Number: 1}.Append(nil, publish(reached, news).Append(nil))))

	// A seat has lent four messages, and its member has taken the first two into its queue.
	const jobs = "$share/g/jobs"
	member, group := r.open("member", jobs, 2, shard.Seated), r.NewID(jobs)
	seat := r.open(shard.SeatName(jobs, member), jobs, 2, group)
	for i, qos := range []byte{2, 2, 2, 1, 1, 1} {
		job := body("jobs", fmt.Sprint("job ", i), qos)
		if r.enter(group.Shard(), publish(group, job)); i < 2 {
			r.enter(member.Shard(), publish(member, job), shard.Inbound{Session: member, PacketID: shard.Serial(i).PacketID(), Awaiting: true, Seat: shard.SeatTag(jobs)})
		}
	}
	r.enter(group.Shard(), shard.Take{Group: group, Session: seat, Count: 4}, shard.Release{Session: seat})

	// A clean session has borrowed the fifth, and has a will.
	guest := shard.CleanID(20, 1)
	r.enter(group.Shard(), shard.Take{Group: group, Session: r.open(shard.SeatName(jobs, guest), jobs, 1, group), Count: 1})
	r.enter(shard.Of("guest"), shard.Claim{ClientID: "guest", Holder: guest}, &shard.SetWill{ClientID: "guest", Body: body("wills", "farewell", 1)})
	r.open("heir", "wills", 1, 0)

	// The last member of a group has unsubscribed, and its seat still has a message.
	const chores = "$share/g/chores"
	leaver, ended := r.open("leaver", chores, packet.NoLocal, shard.Seated), r.NewID(chores)
	seat = r.open(shard.SeatName(chores, leaver), chores, 1, ended)
	r.enter(seat.Shard(), publish(ended, body("chores", "last", 1)), shard.Take{Group: ended, Session: seat, Count: 1}, shard.Unsubscribe{Session: seat, Filter: chores})

	r.open("newcomer", "$share/new/wills", 1, shard.Seated) // whose seat is yet to be made
	r.enter(shard.Of("state"), &shard.Retain{Body: body("state", "on", 1)})
	return r
}

// file returns a backup of the first few shards.
func (r replicas) file(shards int) []byte {
	var file bytes.Buffer
	bt.Must(r.t, backup.WriteCluster(r.t.Context(), &file, func(int64) {}, func(_ context.Context, begin func(shard.Share) error, chunk func(shard.Chunk) error) error {
		bt.Must(r.t, begin(shard.Share{Time: clock.Resume(clock.Reading{}, time.Now).Read()}))
		for part := range shards {
			image := r.Backup(part, nil, shard.Version)
			for c := (shard.Chunk{}); !c.Last; {
				var err error
				c, err = image.Next()
				bt.Must(r.t, errors.Join(err, chunk(c)))
			}
			image.Close()
		}
		return nil
	}))
	return file.Bytes()
}

func clusterGolden(t testing.TB) []byte {
	if _, err := os.Stat(clusterGoldenPath); *create && err != nil {
		bt.Must(t, os.WriteFile(clusterGoldenPath, midway(t).file(shard.Count), 0o600))
	}
	data, err := os.ReadFile(clusterGoldenPath)
	bt.Must(t, err)
	return data
}

func TestWhatWasBetweenShardsIsRestoredOnce(t *testing.T) {
	for name, file := range map[string][]byte{"golden": clusterGolden(t), "new": midway(t).file(shard.Count)} {
		t.Run(name, func(t *testing.T) {
			b := bt.Start(t, restore(t, file))
			sender := b.Connect("sender", nil)
			sender.Send(&packet.Publish{Dup: true, QoS: 2, ID: 9, Topic: []byte("news"), Payload: []byte("posted")})
			bt.Read[*packet.Ack](sender)
			sender.Publish("chores", "for nobody")
			for id, want := range map[string][]string{
				"reached": {"posted"}, "missed": {"posted"}, "sender": nil, "leaver": {"last"}, "member": {"job 0", "job 1"},
			} {
				equal(t, id, b.Queue(id), want)
			}
			equal(t, "group", slices.Sorted(slices.Values(b.Queue("$share/g/jobs"))), []string{"job 2", "job 3", "job 4", "job 5"})
			equal(t, "will", b.Connect("heir", nil).Drain(1), []string{"farewell"})
			equal(t, "new group", b.Connect("newcomer", nil).Drain(1), []string{"farewell"})
			equal(t, "retained", b.Connect("new", nil).Subscribe("state").Drain(1), []string{"on"})
			if n := b.Overview().Sessions; n != 8 {
				t.Errorf("there are %d sessions", n)
			}
		})
	}
}

func TestBadBackupOfAClusterIsRefused(t *testing.T) {
	whole := clusterGolden(t)
	if summary, err := backup.Check(bytes.NewReader(whole)); err != nil || summary.Bodies != 10 {
		t.Fatalf("%+v, %v", summary, err)
	}
	refused := [][]byte{midway(t).file(shard.Count - 1), append(slices.Clone(whole), 0)}
	for i := range whole {
		altered := slices.Clone(whole)
		altered[i] ^= 1
		refused = append(refused, whole[:i], altered)
	}
	for i, file := range refused {
		_, err := backup.Check(bytes.NewReader(file))
		fs := vfs.NewMem()
		if errors.Is(err, backup.ErrInvalid) && i%101 == 0 {
			_, err = backup.Restore(fs, bt.Dir, bytes.NewReader(file))
		}
		if !errors.Is(err, backup.ErrInvalid) || len(bt.Files(t, fs, "/")) != 1 {
			t.Fatalf("file %d: %v", i, err)
		}
	}
}

// FuzzMerge puts right checksums around any chunk.
func FuzzMerge(f *testing.F) {
	r := midway(f)
	var chunks []shard.Chunk
	for part := range shard.Count {
		c, err := r.Backup(part, nil, shard.Version).Next()
		bt.Must(f, err)
		f.Add(uint8(part), c.Bytes)
		chunks = append(chunks, c)
	}
	f.Fuzz(func(t *testing.T, part uint8, image []byte) {
		var file bytes.Buffer
		bt.Must(t, backup.WriteCluster(t.Context(), &file, func(int64) {}, func(_ context.Context, begin func(shard.Share) error, chunk func(shard.Chunk) error) error {
			err := begin(shard.Share{})
			for _, c := range chunks {
				if c.Shard == int(part) {
					c.Bytes, c.Bodies = image, 0
				}
				err = errors.Join(err, chunk(c))
			}
			return err
		}))
		_, _ = backup.Restore(vfs.NewMem(), bt.Dir, &file) // it must only not panic
	})
}
