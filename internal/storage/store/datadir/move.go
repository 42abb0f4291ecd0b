package datadir

import "fmt"

// A store that comes from elsewhere is built in incomingName, and one that has gone
// elsewhere is kept under formerPrefix and a number. Each step here can be repeated after a
// crash; the caller remembers which is due.
const (
	incomingName = "incoming.tmp"
	formerPrefix = "former-"
)

// Receive has build make a store beside any that the directory holds.
func (d *Dir) Receive(build Build) error {
	stage := d.join(incomingName)
	if err := d.steps(func() error { return d.fs.RemoveAll(stage) }, func() error { return MakeDir(d.fs, stage) }); err != nil {
		return err
	}
	if err := build(d.fs.PathJoin(stage, logName), d.fs.PathJoin(stage, kvName)); err != nil {
		_ = d.fs.RemoveAll(stage) // or else the next attempt does
		return err
	}
	return d.steps(func() error { return SyncDir(d.fs, stage) })
}

// Admit makes what [Dir.Receive] built the directory's store, of which it must have none.
func (d *Dir) Admit() error {
	stage := d.join(incomingName)
	waiting, err := d.has(incomingName)
	if err != nil {
		return d.unusable(err)
	}
	if !waiting {
		return nil
	}
	return d.steps(d.move(stage, d.path, logName), d.move(stage, d.path, kvName), func() error { return d.fs.RemoveAll(stage) })
}

// NextFormer returns an unused name for [Dir.Retire].
func (d *Dir) NextFormer() (string, error) {
	for n := 1; ; n++ {
		name := fmt.Sprint(formerPrefix, n)
		taken, err := d.has(name)
		if err != nil {
			return "", d.unusable(err)
		}
		if !taken {
			return name, nil
		}
	}
}

// Retire moves the store into a sub-directory, and makes that a data directory too.
func (d *Dir) Retire(name string) error {
	former := &Dir{fs: d.fs, path: d.join(name)}
	return d.steps(
		func() error { return MakeDir(d.fs, former.path) },
		func() error { return former.steps(former.writeFormat) },
		d.move(d.path, former.path, logName),
		d.move(d.path, former.path, kvName),
	)
}
