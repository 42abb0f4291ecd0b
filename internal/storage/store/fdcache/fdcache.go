// Package fdcache keeps a bounded number of files open out of a larger set.
// A [Cache] is safe for concurrent use.
package fdcache

import (
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Cache opens files on demand and closes the least recently used. It ignores
// errors from closing, so it suits only files that need not be durable.
type Cache struct {
	open func(key int64) (vfs.File, error)

	// users admits as many callers as there are slots, so each finds one idle.
	users chan struct{}

	// mu guards the fields below. It is held to open or close a file, not to use
	// one, and is a channel so that testing/synctest sees its waiters as blocked.
	mu     chan struct{}
	slots  []slot
	clock  uint64
	closed bool
}

type slot struct {
	file      vfs.File // nil if the slot is empty
	key       int64
	users     int
	lastUse   uint64
	forgotten bool // the last user closes the file
}

// New returns a cache of at most limit files.
func New(limit int, open func(key int64) (vfs.File, error)) *Cache {
	return &Cache{open: open, users: make(chan struct{}, limit), mu: make(chan struct{}, 1), slots: make([]slot, limit)}
}

func (c *Cache) lock()   { c.mu <- struct{}{} }
func (c *Cache) unlock() { <-c.mu }

// Use lends a file to use. Callers past the limit wait their turn. After Close it
// returns [os.ErrClosed].
func (c *Cache) Use(key int64, use func(vfs.File) error) error {
	c.users <- struct{}{}
	defer func() { <-c.users }()
	s, err := c.acquire(key)
	if err != nil {
		return err
	}
	defer c.release(s)
	return use(s.file)
}

func (c *Cache) acquire(key int64) (*slot, error) {
	c.lock()
	defer c.unlock()
	if c.closed {
		return nil, os.ErrClosed
	}
	c.clock++
	var idle *slot
	for i := range c.slots {
		s := &c.slots[i]
		if s.file != nil && s.key == key && !s.forgotten {
			s.users, s.lastUse = s.users+1, c.clock
			return s, nil
		}
		if s.users == 0 && (idle == nil || s.lastUse < idle.lastUse) {
			idle = s
		}
	}
	idle.forget()
	file, err := c.open(key)
	if err != nil {
		return nil, err
	}
	*idle = slot{file: file, key: key, users: 1, lastUse: c.clock}
	return idle, nil
}

func (c *Cache) release(s *slot) {
	c.lock()
	defer c.unlock()
	if s.users--; s.forgotten {
		s.forget()
	}
}

func (s *slot) forget() {
	if s.users > 0 {
		s.forgotten = true
	} else if s.file != nil {
		s.file.Close()
		*s = slot{}
	}
}

// Forget closes a file as soon as it is not in use. Call it after removing the
// file, whose room comes back only then.
func (c *Cache) Forget(key int64) {
	c.lock()
	defer c.unlock()
	for i := range c.slots {
		if s := &c.slots[i]; s.key == key {
			s.forget()
		}
	}
}

// Close closes each file as soon as it is not in use, and opens no more.
func (c *Cache) Close() {
	c.lock()
	defer c.unlock()
	c.closed = true
	for i := range c.slots {
		c.slots[i].forget()
	}
}
