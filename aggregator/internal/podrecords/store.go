// Package podrecords makes a verdict outlive its pod, as a PodEpitaph, and bounds how many of those are kept.
package podrecords

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// refusalLog keeps a storm from filling the log.
var refusalLog = rate.Sometimes{Interval: time.Minute}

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
	_, ended := podstate.EndVerdict(pod)
	_, restarted := podstate.RestartVerdict(pod)
	likelyNew := !ended && !restarted
	saved, err := s.Client.ChangePodRecord(ctx, pod.Namespace, Name(pod), likelyNew, func(stored *api.PodEpitaph) bool {
		before := stored.Record
		stored.Record = merge(stored, *record.DeepCopy(), time.Now().Add(-s.MaxAge))
		stored.Labels = labels.Merge(stored.Labels, stored.Record.Labels)
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, api.KeptForAnnotation, s.MaxAge.String())
		return !equality.Semantic.DeepEqual(before, stored.Record)
	})
	if err != nil {
		if isRefusal(err) && !apierrors.IsNotFound(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			s.Lost.WithLabelValues(lostRefused).Inc()
			refusalLog.Do(func() { slog.Warn("records are being refused", "namespace", pod.Namespace, "error", err) })
		}
		return nil, s.unlessRefused(pod, err)
	}
	return saved, nil
}

// isRefusal holds for an error that another try would meet again.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

func (s *Store) unlessRefused(pod *corev1.Pod, err error) error {
	if isRefusal(err) {
		s.Refused.WithLabelValues(string(apierrors.ReasonForError(err))).Inc()
		slog.Debug("a record was refused", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		return nil
	}
	return err
}

// Load returns the stored record of a pod's latest death, or nil.
func (s *Store) Load(ctx context.Context, pod *corev1.Pod) (*api.PodRecord, error) {
	stored, err := s.Client.PodRecord(ctx, pod.Namespace, Name(pod))
	if stored == nil {
		return nil, err
	}
	return stored.Latest(), nil
}
