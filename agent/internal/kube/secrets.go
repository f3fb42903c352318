package kube

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Secrets says where a container gets the values of Secrets. It has names only.
type Secrets struct {
	Variables []string
	// Prefixes has one for each Secret in envFrom. The spec does not list a Secret's keys, so any variable with such a prefix may
	// be one, but for those in Plain.
	Prefixes, Plain []string
	Mounts          []SecretMount
}

// SecretMount is a container's mount of a SecretVolume.
type SecretMount struct {
	Volume  string
	SubPath bool
}

// SecretVolume is a secret volume, or a projected one with a Secret in it.
type SecretVolume struct {
	Name      string
	Projected bool
	// Only has the files from Secrets, where the spec lists them all. Otherwise Except has those that it lists for other sources.
	Only, Except []string
}

// InEnvironment reports whether any variable has a Secret's value.
func (s Secrets) InEnvironment() bool { return len(s.Variables)+len(s.Prefixes) > 0 }

// MayHold reports whether a variable may have a Secret's value.
func (s Secrets) MayHold(name string) bool {
	hasPrefix := slices.ContainsFunc(s.Prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	return slices.Contains(s.Variables, name) || hasPrefix && !slices.Contains(s.Plain, name)
}

// MayHold reports whether a file may have a Secret's value.
func (v SecretVolume) MayHold(file string) bool {
	if v.Only != nil {
		return slices.Contains(v.Only, file)
	}
	return !slices.Contains(v.Except, file)
}

func secretsOf(spec corev1.Container, volumes []SecretVolume) (s Secrets) {
	for _, source := range spec.EnvFrom {
		if source.SecretRef != nil {
			s.Prefixes = append(s.Prefixes, source.Prefix)
		}
	}
	last := map[string]int{}
	for i, variable := range spec.Env {
		last[variable.Name] = i
	}
	// A value with $(NAME) in it is masked where NAME's is, and the rest of it stays readable. That fails only if NAME is
	// then set again, as in PASSWORD=$(PASSWORD)!, so such a value is a secret as a whole.
	inputs := map[string]bool{} // whether each variable so far has a secret in it
	for i, variable := range spec.Env {
		whole := variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil
		partly := false
		for _, match := range reference.FindAllStringSubmatch(variable.Value, -1) {
			secret, set := inputs[match[1]]
			secret = secret || !set && Secrets{Prefixes: s.Prefixes}.MayHold(match[1])
			setAt, inSpec := last[match[1]]
			partly = partly || secret
			whole = whole || secret && inSpec && setAt >= i
		}
		inputs[variable.Name] = whole || partly
		if whole {
			s.Variables = append(s.Variables, variable.Name)
		} else if s.Prefixes != nil && !isOptional(variable) {
			s.Plain = append(s.Plain, variable.Name)
		}
	}
	for _, mount := range spec.VolumeMounts {
		if slices.ContainsFunc(volumes, func(v SecretVolume) bool { return v.Name == mount.Name }) {
			s.Mounts = append(s.Mounts, SecretMount{mount.Name, mount.SubPath != "" || mount.SubPathExpr != ""})
		}
	}
	return s
}

var reference = regexp.MustCompile(`\$\(([^()]+)\)`)

// isOptional holds for a variable that can leave the value from envFrom in place.
func isOptional(variable corev1.EnvVar) bool {
	from := variable.ValueFrom
	return from != nil && (from.FileKeyRef != nil || from.ConfigMapKeyRef != nil && from.ConfigMapKeyRef.Optional != nil && *from.ConfigMapKeyRef.Optional)
}

func secretVolumesOf(pod *corev1.Pod) (found []SecretVolume) {
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.Secret != nil:
			found = append(found, SecretVolume{Name: volume.Name})
		case volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isSecret):
			found = append(found, projected(volume.Name, volume.Projected.Sources))
		}
	}
	return found
}

func isSecret(source corev1.VolumeProjection) bool { return source.Secret != nil }

func projected(name string, sources []corev1.VolumeProjection) SecretVolume {
	var secret, other []string
	listed := true
	for _, source := range sources {
		switch {
		case source.Secret != nil:
			secret = append(secret, pathsOf(source.Secret.Items)...)
			listed = listed && len(source.Secret.Items) > 0
		case source.ConfigMap != nil:
			other = append(other, pathsOf(source.ConfigMap.Items)...)
		case source.ServiceAccountToken != nil: // it changes every hour, and the patterns know it
			other = append(other, path.Clean(source.ServiceAccountToken.Path))
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				other = append(other, path.Clean(item.Path))
			}
		}
	}
	if listed {
		return SecretVolume{Name: name, Projected: true, Only: secret}
	}
	return SecretVolume{Name: name, Projected: true, Except: other}
}

func pathsOf(items []corev1.KeyToPath) (paths []string) {
	for _, item := range items {
		paths = append(paths, path.Clean(item.Path))
	}
	return paths
}
