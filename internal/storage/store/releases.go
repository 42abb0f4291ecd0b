package store

// Releases returns how many references have been given up since the last checkpoint was
// gathered. Like KeepReleases, it is for the applying goroutine.
func (d *Disk) Releases() int { return len(d.released) }

// KeepReleases takes back those that keep refuses, by their place among them, since their
// queues are to be loaded again as they were.
func (d *Disk) KeepReleases(keep func(place int) bool) {
	for i := range d.released {
		if !keep(i) {
			d.released[i].id = 0 // which is no body's, and keeps the others in their places
		}
	}
}
