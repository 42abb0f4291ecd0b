package auth

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

func grantUnder(t *testing.T, text string) *Grant {
	t.Helper()
	rules, err := parseACL("acl", text)
	if err != nil {
		t.Fatal(err)
	}
	return Grant{User: "a", HasUser: true, clientID: "b"}.under(&policy{acl: rules})
}

func TestCanReceiveAll(t *testing.T) {
	g := grantUnder(t, "user a\ntopic read plant/#\ntopic deny plant/safety/+\ntopic write out/#\ntopic read $SYS/#\npattern read home/%u/+/%c")
	for filter, want := range map[string]bool{
		"plant/hall/#": true, "plant": true, "plant/+": true, "$share/g/plant/hall/+": true, "home/a/+/b": true, "$SYS/+": true,
		"plant/#": false, "plant/+/x": false, "plant/safety/x": false, "#": false, "out/#": false, "home/+/x/b": false, "home/a/#": false,
	} {
		if got := g.CanReceiveAll(filter); got != want {
			t.Errorf("%s: got %v", filter, got)
		}
	}
}

func TestCanReceiveAllAgreesWithEachTopic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	filterOf := func(words ...string) string {
		var levels []string
		for range 1 + random.IntN(3) {
			levels = append(levels, words[random.IntN(len(words))])
		}
		if random.IntN(2) == 0 {
			levels[len(levels)-1] = "#"
		}
		return strings.Join(levels, "/")
	}
	topics := []string{"a", "b", "c", "$a"}
	for i := 0; strings.Count(topics[i], "/") < 3; i++ {
		topics = append(topics, topics[i]+"/a", topics[i]+"/b", topics[i]+"/c")
	}
	granted := 0
	for range 3000 {
		acl := "user a\n"
		for range 1 + random.IntN(11) {
			kind := []string{"topic read ", "topic read ", "topic deny ", "pattern read ", "pattern read ", "pattern deny "}[random.IntN(6)]
			acl += kind + filterOf("a", "b", "+", "%u", "%c", "$a") + "\n"
		}
		g, filter := grantUnder(t, acl), filterOf("a", "b", "+", "$a")
		if !g.CanReceiveAll(filter) {
			continue
		}
		granted++
		for _, name := range topics {
			if topic.Match(filter, name) && !g.CanReceive([]byte(name)) {
				t.Fatalf("all of %s is granted, but not %s, by:\n%s", filter, name, acl)
			}
		}
	}
	if granted < 100 {
		t.Errorf("only %d filters were granted", granted)
	}
}
