package wording

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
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

// waitingFor follows a process and a verb. It is empty where the wait is not known.
func waitingFor(a *epitaphv1.Activity) string {
	if a.GetUninterruptible() {
		return "waiting for " + cmp.Or(waits[a.GetWaitsIn()], "the kernel") + ", in a sleep that no signal interrupts"
	}
	return when(waits[a.GetWaitsIn()] != "", "waiting for "+waits[a.GetWaitsIn()])
}

// waitSentence begins with a space, or is empty.
func waitSentence(a *epitaphv1.Activity, verb string) string {
	return when(waitingFor(a) != "", fmt.Sprintf(" Its %s %s %s.", processNamed(a.GetProcess()), verb, waitingFor(a)))
}

func thrashingFor(a *epitaphv1.Activity) string {
	return fmt.Sprintf("thrashing at its memory limit for %s, and waited for memory in %d%% of that time", seconds(a.GetSeconds()), a.GetStalledPercent())
}

const (
	thrashingAdvice       = "Raise the memory limit, which leaves too little room for the files that it keeps reading."
	uninterruptibleAdvice = "Check the storage or the device that it uses on that node."
)

func activity(d fact.Activity) words {
	a := d.Activity
	subject := cmp.Or(when(d.Container != "", `Container "`+d.Container+`"`), "It")
	lastWrote := when(a.GetSilentSeconds() > 0, ", and last wrote "+seconds(a.GetSilentSeconds())+" before it was stopped")
	idle := says("%s had been idle for %s%s.%s", subject, seconds(a.GetSeconds()), lastWrote, waitSentence(a, "was"))
	switch {
	case a.GetState() == api.ActivityThrashing:
		return says("%s had been %s.", subject, thrashingFor(a)).advises(thrashingAdvice)
	case a.GetState() == api.ActivityBusy:
		return says("%s was still working, with %d millicores over its last %s%s.", subject, a.GetMillicores(), seconds(a.GetSeconds()), lastWrote).
			advises("Raise activeDeadlineSeconds, unless it should long have been done.")
	case a.GetUninterruptible():
		return idle.advises(uninterruptibleAdvice)
	case d.KeptWriting:
		return says("%s had used almost no CPU for %s, but kept writing.", subject, seconds(a.GetSeconds()))
	}
	return idle.advises("Find what it was waiting for. More time helps only if that would have come.")
}

func shutdown(a *epitaphv1.Activity) words {
	switch a.GetState() {
	case api.ActivityThrashing:
		return says("Until that kill it had been %s.", thrashingFor(a)).advises(thrashingAdvice)
	case api.ActivityBusy:
		return says("Until that kill it was working, with %d millicores.", a.GetMillicores()).
			advises("To stop cleanly, have it stop its work at the signal, or raise terminationGracePeriodSeconds.")
	}
	return says("It sat idle for the %s before that kill.%s", seconds(a.GetSeconds()), waitSentence(a, "was")).
		advises("To stop cleanly, have it end that wait at the signal.")
}

// Stalled warns of a container that gets nothing done.
func Stalled(w *epitaphv1.StallWarning) string {
	return Living(&epitaphv1.ContainerState{Name: w.GetContainer(), Activity: w.GetActivity()})
}

// Living says what a running container is doing. It is empty where nothing is known.
func Living(c *epitaphv1.ContainerState) string {
	a := c.GetActivity()
	subject := `Container "` + c.GetName() + `"`
	lastWrote := when(a.GetSilentSeconds() > 0, ", and last wrote "+seconds(a.GetSilentSeconds())+" ago")
	var doing string
	switch a.GetState() {
	case api.ActivityThrashing:
		doing = fmt.Sprintf("%s has been %s.", subject, thrashingFor(a))
	case api.ActivityBusy:
		doing = fmt.Sprintf("%s is working, with %d millicores over the last %s%s.", subject, a.GetMillicores(), seconds(a.GetSeconds()), lastWrote)
	case api.ActivityIdle:
		doing = fmt.Sprintf("%s has been idle for %s%s.%s", subject, seconds(a.GetSeconds()), lastWrote, waitSentence(a, "is"))
	}
	var listening []netip.AddrPort
	for _, address := range c.GetListening() {
		if parsed, err := netip.ParseAddrPort(address); err == nil {
			listening = append(listening, parsed)
		}
	}
	return join(doing, when(listening != nil, cmp.Or(when(doing != "", "It"), subject)+" listens on "+ports(listening)+"."))
}

func ports(listening []netip.AddrPort) string {
	var addresses []string
	for _, address := range listening {
		if address.Addr().IsUnspecified() {
			addresses = append(addresses, fmt.Sprint("port ", address.Port()))
		} else {
			addresses = append(addresses, address.String())
		}
	}
	return strings.Join(addresses, ", ")
}

func wrongPort(d fact.WrongPort) words {
	w := says("The probe asks port %d, and it listened on %s.", d.Probed, ports(d.Listening))
	if d.Loopback {
		return w.advises("Have it listen on every address. The kubelet probes the pod's own, and not loopback.")
	}
	return w.advises("Point the probe at a port that it listens on. If it opens port %d only later, allow the probe more failures.", d.Probed)
}
