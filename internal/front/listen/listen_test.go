package listen

import "testing"

func TestAnAddressOpensOnlyItsOwnFamily(t *testing.T) {
	for address, want := range map[string]string{"0.0.0.0:1": "tcp4", "[::]:1": "tcp6", ":1": "tcp", "localhost:1": "tcp"} {
		if got := family(address); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}
