package admin

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestCodesAndLoginsExpire(t *testing.T) {
	var elapsed atomic.Int64
	e := serve(t, newFakeBroker(), Options{now: func() time.Time { return time.Unix(1e9, elapsed.Load()) }})
	post := func(path, bearer string) (int, string) {
		e.authorization = "Bearer " + bearer
		return e.do(http.MethodPost, Prefix+path)
	}
	newCode := func() string {
		_, body := post("/login/code", "sesame")
		return decode[LoginCode](t, body).Code
	}
	early, late := newCode(), newCode()
	elapsed.Add(int64(passLasts - time.Second))
	_, body := post("/login", early)
	login := decode[Login](t, body).Token
	elapsed.Add(int64(time.Second))
	if status, _ := post("/login", late); status != http.StatusUnauthorized {
		t.Errorf("a late code gets %d", status)
	}
	elapsed.Add(int64(loginLasts - 2*time.Second))
	for _, want := range []int{http.StatusOK, http.StatusUnauthorized} {
		if status, _ := post("/publish", login); status != want {
			t.Errorf("the login gets %d, want %d", status, want)
		}
		elapsed.Add(int64(time.Second))
	}
	if status, _ := post("/publish", strings.Replace(login, "login1.1", "login1.2", 1)); status != http.StatusUnauthorized {
		t.Errorf("a login with its expiry moved gets %d", status)
	}
}

func TestAReaderCannotUseUpThePasses(t *testing.T) {
	var p passes
	now := time.Now()
	for i := range maxPasses + 1 {
		if _, err := p.issue(reader, forLogin, now); (err == nil) != (i < maxPasses) {
			t.Fatalf("pass %d: %v", i, err)
		}
	}
	if _, err := p.issue(operator, forLogin, now); err != nil {
		t.Error(err)
	}
	if _, err := p.issue(reader, forLogin, now.Add(passLasts)); err != nil || len(p.byDigest) != 1 {
		t.Errorf("%d are left: %v", len(p.byDigest), err)
	}
}

func TestOversizedBodyOfUnknownLength(t *testing.T) {
	chunked := io.MultiReader(strings.NewReader(strings.Repeat(" ", MaxBodyBytes+1)))
	response := serve(t, newFakeBroker(), Options{}).send(http.MethodPost, Prefix+"/publish", chunked)
	if response.Body.Close(); response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Error(response.Status)
	}
}

// A browser sends another site's request with a token only if a preflight allows it.
func TestNothingIsOfferedToOtherSites(t *testing.T) {
	e := serve(t, newFakeBroker(), Options{})
	for _, path := range []string{"/", Prefix + "/login", Prefix + "/publish"} {
		for _, method := range []string{http.MethodOptions, http.MethodGet, http.MethodPost} {
			response := e.open(method, path)
			response.Body.Close()
			for name := range response.Header {
				if strings.HasPrefix(name, "Access-Control-") || name == "Set-Cookie" {
					t.Errorf("%s %s answers with %s", method, path, name)
				}
			}
			if policy := response.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") {
				t.Errorf("%s %s has the policy %q", method, path, policy)
			}
		}
	}
}
