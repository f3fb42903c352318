package facts

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/kube"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxLiving bounds the containers of one pod that are looked at.
const maxLiving = 16

// Living says what a pod's running containers are doing.
func (g *Gatherer) Living(podUID string) (states []*epitaphv1.ContainerState) {
	pods := g.Pods()
	i := slices.IndexFunc(pods, func(pod kube.Pod) bool { return pod.UID == podUID })
	if i < 0 {
		return nil
	}
	for _, c := range pods[i].Containers {
		if c.Running && len(states) < maxLiving {
			states = append(states, g.living(podUID, c))
		}
	}
	return states
}

func (g *Gatherer) living(podUID string, c kube.Container) *epitaphv1.ContainerState {
	activity, folder := g.Usage.Present(c.ID)
	state := &epitaphv1.ContainerState{Pod: &epitaphv1.PodRef{Uid: podUID}, Name: c.Name, Activity: activity}
	var cgroup unix.Stat_t
	if unix.Stat(folder, &cgroup) == nil { // a cgroup's inode is its ID
		state.Listening = g.Limits.Listening(cgroup.Ino, math.MaxInt64)
	}
	if g.Logs != nil && activity != nil {
		if wrote, ok := g.Logs.LastWrite(podUID, c.ID); ok {
			activity.SilentSeconds = int64(time.Since(wrote).Seconds())
		}
	}
	return state
}
