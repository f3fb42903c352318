package podcontroller

import (
	"context"
	"log/slog"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	// patience is how long a tentative verdict waits for better evidence. Evidence that comes even later still replaces it.
	patience = 5 * time.Second
	// restartInterval spaces the writes for a crash loop.
	restartInterval = 10 * time.Second
)

// hearing is one look at one pod.
type hearing struct {
	*Judge
	key      kube.PodKey
	pod      *corev1.Pod // nil where the API has yet to show it
	evidence verdict.Evidence
	progress progress
	news     time.Time // zero where the pod has no file
	// recalled says that the pod is known only from its node, and recallIn how long that has yet to wait.
	recalled bool
	recallIn time.Duration
}

// hear stores whatever is due. It returns how long to wait where a verdict is not due yet.
func (h *hearing) hear(ctx context.Context) (wait time.Duration, err error) {
	v, ok := verdict.Judge(h.pod, h.evidence)
	if !ok {
		return 0, nil
	}
	known := map[string]string{}
	maps.Copy(known, h.pod.Annotations)
	maps.Copy(known, h.progress.stored)
	fresh := v.Supersedes(h.pod.Annotations) && v.Supersedes(known)
	switch {
	case v.Stage == verdict.Doomed || v.Stage == verdict.Ending:
		return 0, h.forewarn(ctx, v, fresh)
	case !fresh:
		return 0, nil
	}

	if v.Tentative && (h.progress.waitingSince.IsZero() || !h.Briefed(h.key.Node)) {
		h.progress.waitingSince = time.Now()
		if !h.save() {
			return 0, h.conclude(ctx, v) // with nowhere to note the wait, it would never end
		}
	}
	if wait := max(h.progress.delay(v, time.Now()), time.Until(h.NotBefore())); wait > 0 {
		return wait, nil
	}
	return 0, h.conclude(ctx, v)
}

// delay is how long a verdict has yet to wait.
func (p progress) delay(v verdict.Verdict, now time.Time) (wait time.Duration) {
	if v.Stage == verdict.Restarted {
		wait = max(wait, restartInterval-now.Sub(p.recorded))
	}
	if v.Tentative {
		wait = max(wait, patience-now.Sub(p.waitingSince))
	}
	return wait
}

func (h *hearing) save() bool {
	return h.files.change(h.key, func(f *file) { f.progress = h.progress })
}

// forewarn writes to a pod before its end. A Job reads the condition the moment that its pod is Failed, and a deleted
// pod is gone a moment after that.
func (h *hearing) forewarn(ctx context.Context, v verdict.Verdict, fresh bool) error {
	change := apiclient.PodChange{Status: corev1.PodStatus{Conditions: v.Condition(h.pod)}}
	if fresh && v.Stage == verdict.Ending && !v.Tentative && (!v.Routine || h.evidence.Job != nil) {
		change.Annotations = v.Annotations(h.pod, h.Titus)
	}
	if len(change.Annotations)+len(change.Status.Conditions) == 0 {
		return nil
	}
	return h.patch(ctx, change)
}

// conclude stores the record first: the annotations say that all is done.
func (h *hearing) conclude(ctx context.Context, v verdict.Verdict) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	annotations := v.Annotations(h.pod, h.Titus)
	if known, err := h.recordedBefore(ctx, v); err != nil {
		return err
	} else if known {
		h.progress.stored = annotations
		h.save()
		return nil
	}
	if v.Time.IsZero() {
		v.Time = time.Now()
	}
	owner := h.Cache.Owner(h.pod)
	if !v.Routine {
		record := v.Record(h.pod, h.evidence)
		record.Owner = owner
		if err := h.Archive.Store(ctx, h.pod, record); err != nil {
			return err
		}
	}
	if err := h.patch(ctx, apiclient.PodChange{Annotations: annotations, Status: corev1.PodStatus{Conditions: v.Condition(h.pod)}}); err != nil {
		return err
	}
	now := announcement{stage: v.Stage, code: v.Code, routine: v.Routine}
	if v.Stage == verdict.Restarted {
		now.run = v.Run
	}
	// An earlier leader's announcement shows only in the annotations.
	reworded := now == h.progress.announced || v.Stage == verdict.Ended && podstate.Judged(h.pod) && h.pod.Annotations[api.PodCodeAnnotation] == string(v.Code)
	h.Herald.Announce(h.pod, owner, v, !reworded)
	if v.Stage == verdict.Ended && !v.Tentative && !h.news.IsZero() {
		h.Latency.Observe(time.Since(h.news).Seconds())
	}
	h.progress.stored = annotations
	h.progress.announced = now
	h.progress.waitingSince = time.Time{}
	if !v.Routine {
		h.progress.recorded = time.Now()
	}
	h.save()
	return nil
}

// recordedBefore keeps a replay from repeating or spoiling what an earlier leader stored, and a node from writing to
// the record of another's pod.
func (h *hearing) recordedBefore(ctx context.Context, v verdict.Verdict) (bool, error) {
	if !h.recalled {
		return false, nil
	}
	stored, err := h.Archive.Load(ctx, h.pod)
	return stored != nil && (stored.NodeName != h.key.Node || !v.Improves(stored)), err
}

// patch writes only to the pod as it was judged, so that a stale cache cannot undo a newer verdict.
func (h *hearing) patch(ctx context.Context, change apiclient.PodChange) error {
	if h.evidence.Gone {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	change.IfUnchanged = true
	err := h.Writer.PatchPod(ctx, h.pod, change)
	if apierrors.IsInvalid(err) { // such as a pod with no room for more annotations: trying again cannot help
		slog.Warn("the pod cannot hold its verdict", "namespace", h.pod.Namespace, "pod", h.pod.Name, "error", err)
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
