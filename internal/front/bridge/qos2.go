package bridge

// qos2Support finds out whether a remote lacks QoS 2 without saying so. AWS IoT Core leaves
// such a packet unanswered, and others hang up. So does a remote that is merely in trouble,
// and to lower the QoS for that would cost exactly once. Hence the evidence is a failure at
// QoS 2, a success at QoS 1, and a failure at QoS 2 again. Any answer at QoS 2 settles it.
type qos2Support struct {
	stage  qos2Stage
	weight int // of the failures in this stage
}

type qos2Stage byte

const (
	untried    qos2Stage = iota
	doubted              // one message goes at QoS 1
	confirming           // QoS 1 has worked, and QoS 2 has another chance
	lacking
	working
)

// The weights of a failure. Links break for many reasons, so one that did says little.
const (
	suggestive = 1
	conclusive = 4
)

func (q *qos2Support) enter(stage qos2Stage) { *q = qos2Support{stage: stage} }

// lowers reports whether the next message of QoS 2 is to go at QoS 1.
func (q *qos2Support) lowers() bool { return q.stage == doubted || q.stage == lacking }

// onTrial reports whether a failure at QoS 2 is more likely the remote's than the message's.
func (q *qos2Support) onTrial() bool { return q.stage == confirming }

// answered notes an answer at a QoS.
func (q *qos2Support) answered(qos byte) {
	if qos == 2 {
		q.enter(working)
	} else if q.stage == doubted {
		q.enter(confirming)
	}
}

// answeredOnlyAt1 notes a SUBSCRIBE that was answered once it no longer asked for QoS 2.
func (q *qos2Support) answeredOnlyAt1() {
	if q.stage == untried {
		q.enter(confirming)
	}
}

// fail notes a message that got no answer, and reports whether that shows QoS 2 to be lacking.
func (q *qos2Support) fail(qos byte, weight int) bool {
	if qos < 2 {
		if q.stage == doubted || q.stage == lacking && weight == conclusive { // it was not the QoS
			q.enter(untried)
		}
		return false
	}
	q.weight += weight
	switch {
	case q.weight < conclusive:
	case q.stage == untried:
		q.enter(doubted)
	case q.stage == confirming:
		q.enter(lacking)
		return true
	}
	return false
}
