package browser

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestFaultsAndLossesAreNamedAndNothingIsGreen(t *testing.T) {
	t.Parallel()
	const queue = "<b>printer-7</b>"
	nodes, jobs := startCluster(t, ""), rig.Numbered("jobs/1", 1, 256)
	nodes[0].leaveSession(queue, "jobs/#")
	nodes[0].publish(40, jobs)
	b := logIn(t, nodes[0])
	b.see(".page-header .badge.good", "Healthy")
	b.see("[aria-label=Scrub]", "Disk of n1", "Disk of n3", "No damage found")

	for _, n := range nodes { // two acknowledge, so the third may lag
		rig.Await(t, "every node to have the message", func() bool { return n.Metric("holdfast_log_written_bytes_total") > 40*256 })
	}
	b.expectOutage()
	for _, n := range nodes {
		n.dashboard.target.Store("")
		n.peer.target.Store("")
		n.Terminate()
	}
	for _, n := range nodes {
		n.Succeed()
		n.Flip(jobs(20).Payload)
	}
	for _, n := range nodes {
		n.start()
	}
	b.see("[role=alert]", "no whole copy is left of 1 message", queue)
	b.see("[aria-label='Lost messages'] tr", queue, "1")
	b.see("[aria-label=Scrub] .badge.bad", "1 lost")
	b.see(".page-header .badge", "Degraded", "3 of 3")
	b.seeNo("main .notice.good, .page-header .good")
	b.look("overview-faults")

	b.press("nav a:has(.attention)", "Cluster")
	b.see(".stats", "Degraded", "3 of 3", "16 of 16")
	b.see("[role=alert]", "no whole copy is left", "dead letter")
	b.see("tr:has(.badge.bad)", "Up", "Fault: lost")
	b.see("[aria-label=Scrub]", "1 lost")
	b.seeNo("main .notice.good, .stats .good")
	b.look("cluster-faults")
}
