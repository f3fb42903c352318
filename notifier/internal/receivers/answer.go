package receivers

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"epitaph.dev/epitaph/notifier/internal/digest"
)

const (
	maxAnswerBytes = 64 << 10
	// maxRetryAfter keeps one mistaken header from silencing a receiver for good.
	maxRetryAfter = time.Hour
)

// answer is what a receiver says to a request.
type answer struct {
	status int
	header http.Header
	// body has the receiver's reason.
	body []byte
	// dropped says that it has not kept the message, whatever the status.
	dropped bool
}

// err tells the pipeline what to do next. It is nil if the messages were taken.
func (a answer) err(quote func(string) string, now time.Time) error {
	if a.status/100 == 2 && !a.dropped {
		return nil
	}
	// The status line's own words are the receiver's too, so they are left out.
	said := strings.TrimSpace(fmt.Sprint(a.status, " ", http.StatusText(a.status)))
	if reason := quote(string(a.body)); reason != "" {
		said += ": " + reason
	}
	failure := errors.New("the receiver answers " + said)
	wait := retryAfter(a.header, now)
	switch {
	case a.dropped:
		return fmt.Errorf("%w: %s", digest.ErrDropped, said)
	case wait > 0 || a.status == http.StatusTooManyRequests:
		return &digest.BusyError{For: wait, Err: failure}
	case mayBlameTheMessage(a.status):
		return fmt.Errorf("%w: %s", digest.ErrRejected, said)
	}
	return failure
}

// mayBlameTheMessage holds for the client errors, but for those that are about the address, the credential or the moment.
// A firewall that dislikes a message's text can answer 403, 406, 418 or 451.
func mayBlameTheMessage(status int) bool {
	switch status {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusGone, http.StatusMisdirectedRequest, http.StatusLocked, http.StatusTooEarly:
		return false
	}
	return status/100 == 4
}

// retryAfter reads that header, as seconds or as a date. It is zero where there is none to be read.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	seconds, err := strconv.ParseUint(value, 10, 32)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if theirNow, err := http.ParseTime(header.Get("Date")); err == nil { // the clocks may differ
		now = theirNow
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}
