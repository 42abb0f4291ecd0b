package datadir_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

func fillStore(t *testing.T, fs vfs.FS, d *datadir.Dir, name string) {
	for _, dir := range []string{d.LogDir(), d.KVDir()} {
		must(t, datadir.MakeDir(fs, dir))
		f, err := fs.Create(fs.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = f.Write([]byte("12345"))
		must(t, err)
		must(t, f.Close())
	}
}

func TestOnlyOneStoreIsSetAside(t *testing.T) {
	fs := vfs.NewMem()
	d, err := datadir.Open(fs, "data")
	must(t, err)
	defer d.Close()
	aside := fs.PathJoin("data", datadir.AsideName)
	expect := func(note string, files ...string) {
		t.Helper()
		got, found := d.Aside()
		names, _ := fs.List(fs.PathJoin(aside, "log"))
		if got != note || found != (note != "") || len(names) != len(files) || len(files) > 0 && names[0] != files[0] || datadir.HasStore(fs, "data") {
			t.Fatalf("the note is %q, beside %q; want %q and %q, and no other store", got, names, note, files)
		}
	}
	for _, name := range []string{"first", "second"} {
		fillStore(t, fs, d, name)
		if size := d.StoreSize(); size != 10 || d.LostKV() {
			t.Fatalf("the store has %d bytes, or has lost its KV", size)
		}
		must(t, d.SetAside(name, true))
		expect(name, name)
	}
	opens(t, fs, aside)
	must(t, d.EmptyAside())
	expect("second")

	fillStore(t, fs, d, "third")
	must(t, fs.RemoveAll(d.KVDir()))
	if !d.LostKV() {
		t.Error("a log with no KV passes")
	}
	must(t, d.SetAside("no room", false))
	expect("no room")
	must(t, d.RemoveAside())
	expect("")
}
