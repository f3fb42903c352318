package announce

import (
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

// RetryAdapted tells a pod's controller what was changed. The pod has no name or UID yet.
func (a *Announcer) RetryAdapted(pod *corev1.Pod, changes string) {
	a.tellController(pod, corev1.EventTypeNormal, "RetryAdapted", "For the next pod: "+changes)
}

// RetryNotAdapted tells it what could not be.
func (a *Announcer) RetryNotAdapted(pod *corev1.Pod, why string) {
	a.tellController(pod, corev1.EventTypeWarning, "RetryNotAdapted", why)
}

func (a *Announcer) tellController(pod *corev1.Pod, kind, reason, message string) {
	if owner := podstate.Controller(pod); owner != nil {
		a.Events.add(ownerReference(pod.Namespace, owner), kind, reason, text.Clean(message, maxMessageBytes))
	}
}
