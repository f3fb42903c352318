// Package podrecords makes a verdict outlive its pod, as a PodEpitaph, and bounds how many of those are kept.
package podrecords

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

const (
	// maxRecordBytes leaves room within 8 KiB for the object's metadata, managed fields included.
	maxRecordBytes = 6400
	maxAttempts    = 5
	maxMoments     = 12
)

// Store stores PodEpitaphs.
type Store struct {
	Client *apiclient.Client
	Labels []string
	MaxAge time.Duration
	// LastWords is nil where they are switched off.
	LastWords *LastWordsPolicy
	// Refused counts the records that the API server will never take, by its reason.
	Refused *prometheus.CounterVec
	// Lost counts by LossCauses.
	Lost *prometheus.CounterVec
}

// Name is the same for each record of one pod, and differs for a later pod of the same name.
func Name(pod *corev1.Pod) string {
	sum := sha256.Sum256([]byte(pod.UID))
	return fmt.Sprintf("%s-%x", strings.TrimRight(pod.Name[:min(len(pod.Name), 240)], ".-"), sum[:4])
}

// Save merges a record into the pod's. It returns an error only where another try may help: a terminating namespace
// or a quota is counted, and must not keep the verdict from the pod and the stream.
func (s *Store) Save(ctx context.Context, pod *corev1.Pod, record api.PodRecord) error {
	_, err := s.save(ctx, pod, record)
	return err
}

// save returns nil for a record that was refused.
func (s *Store) save(ctx context.Context, pod *corev1.Pod, record api.PodRecord) (*api.PodEpitaph, error) {
	record.Labels = podstate.Labels(pod, s.Labels)
	likelyNew := pod.Annotations[api.PodReasonAnnotation] == "" && pod.Annotations[api.RestartReasonAnnotation] == ""
	saved, err := s.Client.ChangePodRecord(ctx, pod.Namespace, Name(pod), likelyNew, func(stored *api.PodEpitaph) bool {
		before := stored.Record
		stored.Record = merge(before, *record.DeepCopy())
		stored.Labels = labels.Merge(stored.Labels, stored.Record.Labels)
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, api.KeptForAnnotation, s.MaxAge.String())
		return !equality.Semantic.DeepEqual(before, stored.Record)
	})
	if err != nil {
		return nil, s.unlessRefused(pod, err)
	}
	return saved, nil
}

func (s *Store) unlessRefused(pod *corev1.Pod, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		s.Refused.WithLabelValues(string(apierrors.ReasonForError(err))).Inc()
		slog.Debug("a record was refused", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		return nil
	}
	return err
}

// Load returns a pod's stored record, or nil.
func (s *Store) Load(ctx context.Context, pod *corev1.Pod) (*api.PodRecord, error) {
	return s.Client.PodRecord(ctx, pod.Namespace, Name(pod))
}

// merge keeps the earlier attempts and moments, as far as they fit.
func merge(old, now api.PodRecord) api.PodRecord {
	if isStale(old, now) {
		return old
	}
	if old.Owner != nil { // the ReplicaSet that led to it may be gone
		now.Owner = old.Owner
	}
	now.Controller = cmp.Or(now.Controller, old.Controller)
	if now.Controller != nil && now.Owner != nil && now.Controller.UID == now.Owner.UID {
		now.Controller = nil
	}
	now.HasLastWords = now.HasLastWords || old.HasLastWords
	now.Started = cmp.Or(now.Started, old.Started)
	now.Earlier = earlierDeaths(old, now)
	if now.Image == "" { // only the pod's name was left of it
		now.Image, now.Requests, now.Limits, now.RanSeconds = old.Image, old.Requests, old.Limits, old.RanSeconds
	}
	if now.Peaks == nil {
		now.Peaks = old.Peaks
	}
	for _, earlier := range old.Containers {
		i := slices.IndexFunc(now.Containers, func(c api.ContainerRecord) bool { return c.Name == earlier.Name })
		if i < 0 {
			now.Containers = append(now.Containers, earlier)
		} else {
			now.Containers[i] = mergeContainer(earlier, now.Containers[i])
		}
	}
	now.Timeline = slices.Concat(old.Timeline, now.Timeline)
	slices.SortFunc(now.Timeline, func(a, b api.Moment) int { return cmp.Or(a.Time.Compare(b.Time.Time), cmp.Compare(a.What, b.What)) })
	now.Timeline = slices.CompactFunc(now.Timeline, func(a, b api.Moment) bool { return a.Time.Equal(&b.Time) && a.What == b.What })
	now.Timeline = last(now.Timeline, maxMoments)
	return fit(now)
}

// isStale holds for a verdict from the API alone on a death that has a better one. It comes of a cache that is behind, or
// of a slow write. A node's death is dated otherwise than its pods', and only a panic is never taken back.
func isStale(old, now api.PodRecord) bool {
	switch {
	case now.Evidence != api.EvidenceAPIOnly || old.Evidence == api.EvidenceAPIOnly || old.Restart != now.Restart:
		return false
	case old.ReasonCode.Info().Fault == api.FaultNode:
		return old.ReasonCode == api.NodeKernelPanic && now.ReasonCode == api.Unknown && !now.Restart
	}
	return old.Evidence == api.EvidenceComplete && old.Time.Unix() == now.Time.Unix()
}

// mergeContainer adds one attempt. Where it is known already, the kernel's evidence for it may have been dropped since.
func mergeContainer(old, now api.ContainerRecord) api.ContainerRecord {
	attempts := slices.Clone(old.Attempts)
	added := now.Attempts[0]
	if i := slices.IndexFunc(attempts, func(a api.Attempt) bool { return a.ID == added.ID }); i >= 0 {
		known := attempts[i]
		added.Finished = cmp.Or(added.Finished, known.Finished)
		added.ExitCode = cmp.Or(added.ExitCode, known.ExitCode)
		added.Signal = cmp.Or(added.Signal, known.Signal)
		added.ReasonCode = cmp.Or(added.ReasonCode, known.ReasonCode)
		attempts = slices.Delete(attempts, i, i+1)
	}
	now.ExitCode = added.ExitCode
	now.Signal = added.Signal
	now.Attempts = last(append(attempts, added), maxAttempts)
	return now
}

func last[T any](all []T, n int) []T { return all[max(len(all)-n, 0):] }

// fit cuts a record to its bound: first other containers beyond a few, then the oldest moments, then the rest.
func fit(r api.PodRecord) api.PodRecord {
	room := maxRecordBytes
	if r.HasLastWords {
		room -= maxLastWordsBytes + lastWordsMetadataBytes
	}
	for {
		encoded, _ := json.Marshal(r) // it has no field that can fail
		keptLabels, _ := json.Marshal(r.Labels)
		switch {
		case len(encoded)+2*len(keptLabels) <= room: // the object's metadata repeats them, and its managed fields name them
			return r
		case len(r.Containers) > 4, len(r.Containers) > 1 && len(r.Timeline) == 0:
			r.Containers = r.Containers[:len(r.Containers)-1]
		case len(r.Timeline) > 0:
			r.Timeline = r.Timeline[1:]
		case len(r.Earlier) > 1:
			r.Earlier = joinOldest(r.Earlier)
		case r.Labels != nil:
			r.Labels = nil
		case r.Facts != nil && len(r.Reason) <= 512:
			r.Facts = nil
		case len(r.Reason) > 128: // JSON takes six bytes for each "<"
			r.Reason = text.Clean(r.Reason, len(r.Reason)-64)
		case r.Advice != "":
			r.Advice = ""
		case r.Image != "":
			r.Image, r.Limits = "", nil
		default:
			return r
		}
	}
}
