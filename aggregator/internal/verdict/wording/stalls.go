package wording

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

var waits = map[string]string{
	api.WaitFilesystem: "a filesystem",
	api.WaitFileLock:   "a lock on a file",
	api.WaitConnection: "a connection",
	api.WaitPipe:       "a pipe",
	api.WaitInput:      "input on its sockets or files",
	api.WaitThread:     "a lock or another thread",
	api.WaitTimer:      "a timer",
	api.WaitChild:      "a child",
}

func seconds(n int64) string { return text.Duration(time.Duration(n) * time.Second) }

func activity(d fact.Activity) words {
	a := d.Activity
	subject := cmp.Or(when(d.Container != "", `Container "`+d.Container+`"`), "It")
	lastWrote := when(a.GetSilentSeconds() > 0, ", and last wrote "+seconds(a.GetSilentSeconds())+" before it was stopped")
	if a.GetState() == api.ActivityBusy {
		return says("%s was still working, with %d millicores over its last %s%s.", subject, a.GetMillicores(), seconds(a.GetSeconds()), lastWrote).
			advises("Raise activeDeadlineSeconds, unless it should long have been done.")
	}
	if d.KeptWriting {
		return says("%s had used almost no CPU for %s, but kept writing.", subject, seconds(a.GetSeconds()))
	}
	waitsIn := when(waits[a.GetWaitsIn()] != "", fmt.Sprintf(" Its %s was waiting for %s.", processNamed(a.GetProcess()), waits[a.GetWaitsIn()]))
	return says("%s had been idle for %s%s.%s", subject, seconds(a.GetSeconds()), lastWrote, waitsIn).
		advises("Find what it was waiting for. More time helps only if that would have come.")
}

func wrongPort(d fact.WrongPort) words {
	var addresses []string
	for _, address := range d.Listening {
		if address.Addr().IsUnspecified() {
			addresses = append(addresses, fmt.Sprint("port ", address.Port()))
		} else {
			addresses = append(addresses, address.String())
		}
	}
	w := says("The probe asks port %d, and it listened on %s.", d.Probed, strings.Join(addresses, ", "))
	if d.Loopback {
		return w.advises("Have it listen on every address. The kubelet probes the pod's own, and not loopback.")
	}
	return w.advises("Point the probe at a port that it listens on. If it opens port %d only later, allow the probe more failures.", d.Probed)
}
