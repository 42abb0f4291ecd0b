package auth

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func TestEachHashFormat(t *testing.T) {
	g := open(t, func(a *config.Auth) { a.PasswordFile = "testdata/passwords" })
	for user, password := range map[string]string{"six": "six-secret", "seven": "sévén secret", "long": "long-secret", "argon": "argon-secret"} {
		if grant := admitted(t, g, login(user, password)); grant.Owner != user {
			t.Errorf("%s was admitted as %+v", user, grant)
		}
		refused(t, g, login(user, password+" "), ErrBadCredentials, "")
	}
}

func TestUnknownUserCostsAHashAndNeverMatchesIt(t *testing.T) {
	h, err := HashArgon2([]byte("secret"))
	must(t, err)
	g := open(t, func(a *config.Auth) { a.PasswordFile = file(t, "alice:"+h) })
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, unknown := admit(g, login("eve", "secret"))
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used < 46<<20 {
		t.Errorf("it took %d bytes, so no Argon2 hash", used)
	}
	if _, wrong := admit(g, login("alice", "guess")); unknown == nil || fmt.Sprint(unknown) != fmt.Sprint(wrong) {
		t.Errorf("an unknown user is told %v, and a known one %v", unknown, wrong)
	}
}

func TestAmbiguousPasswordLines(t *testing.T) {
	good := strings.TrimSpace(entry(t, "", "x"))
	salt, sum := strings.Repeat("A", 16), strings.Repeat("A", 86)
	blamed(t, parsePasswords, "alice"+good+"\n", map[string]string{
		"bob hunter2":                         "no colon",
		"bob:hunter2":                         "not a hash",
		"bob:":                                "not a hash",
		"bob:$2y$10$hunter2":                  "not a hash",
		"bob:$6$hunter2$crypt.style":          "damaged",
		"bob" + good[:len(good)-4]:            "damaged",
		"bob" + good + " # hunter2":           "damaged",
		"bob:$7$0$" + salt + "$" + sum + "==": "damaged",
		good:                                  "empty",
		"alice" + good:                        "second password",
		"bob\u00a0" + good:                    "invisible",
		"b\xf6b" + good:                       "UTF-8",
		"# old Mac\rbob" + good:               "carriage return",

		"bob:$7$999999999$" + salt + "$" + sum + "==":              "costs too much",
		"bob:$argon2id$v=19$m=4194304,t=1,p=1$" + salt + "$" + sum: "costs too much",
		"bob:$argon2id$v=19$m=64,t=0,p=1$" + salt + "$" + sum:      "damaged",
		"bob:$argon2id$v=19$m=64,t=1,p=1$" + salt + "$":            "damaged",
		"bob:$argon2id$v=16$m=64,t=1,p=1$" + salt + "$" + sum:      "damaged",
	})
}

func FuzzPasswords(f *testing.F) {
	f.Add(sample(f, "passwords"))
	f.Add("\ufeff a b\t: $argon2id$v=19$m=8,t=1,p=1$AAAAAAAAAAA$AAAAAAAAAAAAAAAAAAAAAA\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parsePasswords("file", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file:") || strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("error %q", err)
			}
			return
		}
		for user, i := range p.index {
			h := p.hashes[i]
			again, err := parsePasswords("file", user+":"+h.encode())
			if read, _ := again.lookup(user); read != h {
				t.Fatalf("%q does not survive being written: %v", user, err)
			}
			if h.iterations <= 101 && h.memory <= 64 && h.matches([]byte("no seed has this password")) {
				t.Fatalf("%q takes any password", user)
			}
		}
	})
}

func TestEdit(t *testing.T) {
	field := func(password string) string { return strings.TrimSpace(entry(t, "", password))[1:] }
	a, b, c := field("a"), field("b"), field("c")
	path := file(t, "\ufeff#bob:left\r\nbob:plain\r\n\r\n alice:"+a)
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(path, link))
	holds := func(want string, mode os.FileMode) {
		t.Helper()
		text, err := os.ReadFile(path)
		must(t, err)
		info, err := os.Stat(path)
		must(t, err)
		if left, _ := os.ReadDir(filepath.Dir(path)); string(text) != want || info.Mode() != mode || len(left) != 1 {
			t.Fatalf("got %v %q among %v, want %v %q", info.Mode(), text, left, mode, want)
		}
	}
	if err := SetPassword(link, "carol", c); err == nil || !strings.Contains(err.Error(), ":2: ") {
		t.Fatalf("a file that a broker would refuse: %v", err)
	}
	must(t, os.Chmod(path, 0o644))
	must(t, SetPassword(link, "bob", b))
	holds("#bob:left\nbob:"+b+"\n\nalice:"+a+"\n", 0o600)

	must(t, os.Chmod(path, 0o640))
	must(t, SetPassword(link, "carol", c))
	must(t, DeleteUser(link, "bob"))
	for _, err := range []error{DeleteUser(link, "bob"), DeleteUser(link, "#bob"), SetPassword(link, "a\nb", c), SetPassword(link, "a:b", c), SetPassword(link, "a ", c)} {
		if err == nil {
			t.Error("a bad edit succeeded")
		}
	}
	holds("#bob:left\n\nalice:"+a+"\ncarol:"+c+"\n", 0o640)
}

func TestEditsAtOnceAllCount(t *testing.T) {
	const users = 8
	path, h := filepath.Join(t.TempDir(), "new"), strings.TrimSpace(entry(t, "", "x"))[1:]
	var edits sync.WaitGroup
	for i := range users {
		edits.Go(func() {
			if err := SetPassword(path, fmt.Sprint(i), h); err != nil {
				t.Error(err)
			}
		})
	}
	edits.Wait()
	p, err := load("", path, parsePasswords)
	must(t, err)
	if len(p.index) != users {
		t.Errorf("the file has %v", p.index)
	}
}
