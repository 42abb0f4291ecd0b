package move_test

import (
	"strings"
	"testing"

	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func TestAMoveChecksForRoomFirst(t *testing.T) {
	s := newSite(t)
	b := s.start(s.at("a"))
	b.Connect("worker", nil).Subscribe("jobs").Leave()
	b.Connect("boss", nil).Publish("jobs", strings.Repeat("x", 2<<20))
	Must(t, b.Close())

	quota := disktest.NewQuotaFS(s.fs, 1<<20)
	s.fs = quota
	s.refused(moving(s.at("a"), disk), "where it still is", "it needs about 2.", "MiB free")
	quota.SetLimit(1 << 30)
	Must(t, s.start(moving(s.at("a"), disk)).Close())

	s.redis.Do("CONFIG", "SET", "maxmemory", 2<<20)
	s.refused(s.at("b"), "where it still is", "maxmemory", "MiB are needed")
}
