package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

// storage is a place for records, and how safe they are there.
type storage string

const (
	off          storage = "Persistence off"
	durable      storage = "Disk, durable"
	superDurable storage = "Disk, super-durable"
	noAOF        storage = "Redis, appendonly no"
	everysec     storage = "Redis, appendfsync everysec"
	always       storage = "Redis, appendfsync always"
)

// setups gives the broker's setting for each storage, and Redis's if it has one.
var setups = map[storage]struct {
	setting string
	redis   []string
}{
	off:          {"persistence.enabled=false", nil},
	durable:      {"persistence.mode=durable", nil},
	superDurable: {"persistence.mode=super-durable", nil},
	noAOF:        {"persistence.mode=best-effort", []string{"--appendonly", "no"}},
	everysec:     {"persistence.mode=durable", []string{"--appendonly", "yes", "--appendfsync", "everysec"}},
	always:       {"persistence.mode=super-durable", []string{"--appendonly", "yes", "--appendfsync", "always"}},
}

// wide is the write window that is compared with none.
const wide = 1000

// mode is a row of the table.
type mode struct {
	storage storage
	window  int
	late    bool // subscribers acknowledge after 20 ms
}

func allModes() []mode {
	modes := []mode{{storage: off}}
	for _, s := range []storage{durable, superDurable, noAOF, everysec, always} {
		modes = append(modes, mode{storage: s}, mode{storage: s, late: true}, mode{storage: s, window: wide, late: true})
	}
	return modes
}

func (m mode) String() string { return fmt.Sprintf("%s, window %d", m.label(), m.window) }

func (m mode) label() string {
	if m.late {
		return string(m.storage) + ", late answers"
	}
	return string(m.storage)
}

// site is a broker, and its Redis if it has one.
type site struct{ broker, redis *launch.Broker }

func (m mode) start(ctx context.Context, holdfast string) (s site, err error) {
	setup := setups[m.storage]
	args := []string{"--set", setup.setting, "--set", "persistence.max_queued_writes=" + strconv.Itoa(m.window)}
	if setup.redis != nil {
		if s.redis, err = launch.Redis(ctx, setup.redis...); err != nil {
			return s, err
		}
		args = append(args, "--set", "persistence.redis_uri=redis://"+s.redis.Address)
	}
	if s.broker, err = launch.Start(ctx, launch.Holdfast(holdfast, args...)); err != nil {
		return s, errors.Join(err, s.stop())
	}
	return s, nil
}

func (s site) stop() (err error) {
	for _, process := range []*launch.Broker{s.broker, s.redis} {
		if process != nil {
			err = errors.Join(err, process.Stop())
		}
	}
	return err
}
