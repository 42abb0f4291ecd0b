package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func ask(method, target, etag string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	Handler().ServeHTTP(response, request)
	return response
}

func TestRoutes(t *testing.T) {
	for _, c := range []struct {
		method, target string
		status         int
		body           string
	}{
		{"GET", "/", 200, "<title>Holdfast</title>"},
		{"GET", "/licenses.txt", 200, "Permission is hereby granted"},
		{"HEAD", "/app.js", 200, ""},
		{"POST", "/", 405, ""},
		{"GET", "/clients", 404, ""},
		{"GET", "/.", 404, ""},
		{"GET", "/../dist/app.js", 404, ""},
	} {
		got := ask(c.method, c.target, "")
		if got.Code != c.status || !strings.Contains(got.Body.String(), c.body) {
			t.Errorf("%s %s = %d %.80q, want %d with %q", c.method, c.target, got.Code, got.Body, c.status, c.body)
		}
	}
}

func TestEveryFileIsTypedAndGuarded(t *testing.T) {
	files, err := dist.ReadDir("dist")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		header := ask("GET", "/"+file.Name(), "").Header()
		if header.Get("Content-Type") == "" || header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s leaves its type to the browser: %v", file.Name(), header)
		}
		policy := header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", file.Name(), policy)
		}
	}
}

func TestOnlyAChangedFileIsSentAgain(t *testing.T) {
	etag := ask("GET", "/app.js", "").Header().Get("ETag")
	if got := ask("GET", "/app.js", etag).Code; got != http.StatusNotModified {
		t.Errorf("with its own ETag: status %d", got)
	}
	if got := ask("GET", "/app.css", etag).Code; got != http.StatusOK {
		t.Errorf("with another file's ETag: status %d", got)
	}
}
