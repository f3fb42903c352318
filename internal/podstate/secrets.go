package podstate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Quotable reports whether what a container's processes wrote may be kept where it comes through the API server, as a
// probe's output or a start error does. Only the agent can mask the values of Secrets, so it may not if there are any.
func Quotable(pod *corev1.Pod, c *corev1.Container) bool {
	return !api.RefusesLastWords(pod) && !hasSecrets(pod, c)
}

func hasSecrets(pod *corev1.Pod, c *corev1.Container) bool {
	fromKey := func(v corev1.EnvVar) bool { return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil }
	fromSecret := func(source corev1.EnvFromSource) bool { return source.SecretRef != nil }
	mounted := func(volume corev1.Volume) bool {
		return holdsSecrets(volume) && slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
	}
	return slices.ContainsFunc(c.Env, fromKey) || slices.ContainsFunc(c.EnvFrom, fromSecret) || slices.ContainsFunc(pod.Spec.Volumes, mounted)
}

func holdsSecrets(volume corev1.Volume) bool {
	isSecret := func(source corev1.VolumeProjection) bool { return source.Secret != nil }
	return volume.Secret != nil || volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isSecret)
}
