// Package sim runs whole clusters on one goroutine, and checks their promise.
//
// The nodes are the real ones, built by package assembly, from the hub down to the files of
// the log. Their clocks, network, disks and key-value stores are simulated, and so are their
// clients. All chance comes from one seed, so a run can be repeated to the byte.
//
// Run it with the tag "invariants", which adds the nodes' own assertions, and lets a
// scenario remove its guard.
//
// The package is only tests. Raft draws its timeouts from crypto/rand, which can be
// seeded only for a whole process, so they cannot run in parallel.
package sim
