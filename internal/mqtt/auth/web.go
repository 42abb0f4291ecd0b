package auth

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// maxCalls is how many logins the callback is asked about at once.
const maxCalls = 32

// newWebClient follows no redirect: one could carry a password to another host,
// or turn a refusal into the 200 of a sign-in page.
func newWebClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: maxCalls, MaxResponseHeaderBytes: 64 << 10,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// call returns a response of at most limit bytes. Its errors leave out the URL,
// which may hold a key.
func call(web *http.Client, request *http.Request, limit int) (status int, body []byte, err error) {
	response, err := web.Do(request)
	if err != nil {
		if inner, ok := errors.AsType[*url.Error](err); ok {
			err = inner.Err
		}
		return 0, nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, int64(limit)+1)); len(body) > limit {
		err = fmt.Errorf("the answer is longer than %d bytes", limit)
	}
	return response.StatusCode, body, err
}
