package inspect

// Fault is something that is wrong with a node. A cluster that has one is not healthy.
type Fault struct {
	Node string `json:"node"`
	// Kind is one of the constants below, or one that a later version has.
	Kind   string `json:"kind"`
	Cause  string `json:"cause"`  // a clause that follows the node's name: "its disk is full"
	Remedy string `json:"remedy"` // what the operator should do, or what happens without them
}

func (f Fault) String() string { return f.Node + ": " + f.Cause + "; " + f.Remedy }

// The kinds of fault.
const (
	FaultUntrusted = "untrusted" // its store is damaged or is an old copy, so it stays out
	FaultRefilling = "refilling" // it has set that store aside, and is not whole yet
	FaultDiverged  = "diverged"  // its data and the cluster's have gone separate ways
	FaultSlow      = "slow"      // its disk is, so it leads nothing, and may accept no clients
	FaultHalted    = "halted"    // one of its replicas has stopped at a change that it cannot apply
	FaultDamaged   = "damaged"   // it holds messages that it cannot read
	FaultNoRoom    = "no_room"   // it has too little to copy a shard, or to take what the others can store without it
	FaultLost      = "lost"      // and no other node has a whole copy
	FaultClock     = "clock"     // its wall clock disagrees with the others
)
