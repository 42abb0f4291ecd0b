package inspect

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"
)

func TestReasonsHaveTheNamesOfTheAPI(t *testing.T) {
	var reasons DeadLetterReasons
	fields := reflect.ValueOf(&reasons).Elem()
	for i := range fields.NumField() {
		fields.Field(i).SetInt(int64(i + 1))
	}
	text, err := json.Marshal(reasons)
	var want map[string]int64
	if err != nil || json.Unmarshal(text, &want) != nil || !maps.Equal(maps.Collect(reasons.All), want) {
		t.Errorf("%v, and in JSON %s: %v", reasons, text, err)
	}
}

func TestPeekDeadCommandIsSafeToPaste(t *testing.T) {
	for id, want := range map[string]string{
		"site/7":                 "site/7",
		"$share/g/jobs/#":        "'$share/g/jobs/#'",
		"two words; é":           "'two words; é'",
		"it's":                   "ID",
		`ends\`:                  "ID",
		"--admin=x":              "ID",
		"line\n":                 "ID",
		"a\u202eb":               "ID",
		strings.Repeat("x", 201): "ID",
	} {
		if got := PeekDeadCommand(id); got != "holdfast queues peek "+want+" --dead" {
			t.Errorf("%q: %s", id, got)
		}
	}
}
