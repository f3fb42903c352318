package kube

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func parsePod(t *testing.T, manifest string) *corev1.Pod {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(manifest), &pod); err != nil {
		t.Fatal(err)
	}
	return &pod
}

func TestWhichVariablesMayHoldASecret(t *testing.T) {
	const secretA = `{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}`
	for spec, want := range map[string]string{
		`env: [` + secretA + `, {name: B, valueFrom: {configMapKeyRef: {name: c, key: k}}}]`: "A",
		`envFrom: [{configMapRef: {name: c}}]`:                                               "",
		`envFrom: [{secretRef: {name: s}}], env: [{name: B, value: b}]`:                      "A C DB_A",
		`envFrom: [{secretRef: {name: s}, prefix: DB_}, {configMapRef: {name: c}}]`:          "DB_A",
		// An optional key may be missing, which leaves the Secret's value.
		`envFrom: [{secretRef: {name: s}}], env: [{name: B, valueFrom: {configMapKeyRef: {name: c, key: k, optional: true}}}]`: "A B C DB_A",
		// A's value is masked within B, unless A is set again.
		`env: [` + secretA + `, {name: B, value: "x$(A)"}]`:                                                "A",
		`env: [` + secretA + `, {name: B, value: "x$(A)"}, {name: C, value: "$(B)"}, {name: B, value: b}]`: "A C",
		`envFrom: [{secretRef: {name: s}, prefix: DB_}], env: [{name: DB_A, value: "$(DB_A)!"}]`:           "DB_A",
		`env: [{name: A, value: a}, {name: A, value: "$(A)!"}]`:                                            "",
	} {
		for _, kind := range []string{"containers", "initContainers", "ephemeralContainers"} {
			secrets := podOf(parsePod(t, `{spec: {`+kind+`: [{name: main, `+spec+`}]}}`)).Containers[0].Secrets
			got := slices.DeleteFunc([]string{"A", "B", "C", "DB_A"}, func(name string) bool { return !secrets.MayHold(name) })
			if strings.Join(got, " ") != want || secrets.InEnvironment() != (want != "") {
				t.Errorf("%s, %s: got %q, want %q", kind, spec, got, want)
			}
		}
	}
}

func TestWhichFilesMayHoldASecret(t *testing.T) {
	for source, want := range map[string]string{
		`secret: {secretName: s}`: "a b token",
		`configMap: {name: c}`:    "",
		`projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: c}}]}`:                                          "",
		`projected: {sources: [{secret: {name: s, items: [{key: k, path: ./a}]}}, {configMap: {name: c}}]}`:                             "a",
		`projected: {sources: [{secret: {name: s}}, {serviceAccountToken: {path: token}}, {configMap: {name: c, items: [{path: b}]}}]}`: "a",
		`projected: {sources: [{secret: {name: s, items: [{path: a}]}}, {secret: {name: t}}, {downwardAPI: {items: [{path: token}]}}]}`: "a b",
	} {
		pod := podOf(parsePod(t, `{spec: {volumes: [{name: v, `+source+`}],
			containers: [{name: main, volumeMounts: [{name: v, subPath: a}]}, {name: other}]}}`))
		got := slices.DeleteFunc([]string{"a", "b", "token"}, func(file string) bool {
			return len(pod.SecretVolumes) == 0 || !pod.SecretVolumes[0].MayHold(file)
		})
		mounted := slices.Equal(pod.Containers[0].Secrets.Mounts, []SecretMount{{"v", true}})
		if strings.Join(got, " ") != want || mounted != (want != "") || pod.Containers[1].Secrets.Mounts != nil {
			t.Errorf("%s: got %q and %+v", source, got, pod.Containers)
		}
	}
}

func TestTheLastVersionOfAPodHasNoWordsOfAContainerWithSecrets(t *testing.T) {
	stored, _ := trim(parsePod(t, `{spec: {containers: [{name: main, envFrom: [{secretRef: {name: s}}]}, {name: other}]},
		status: {containerStatuses: [
			{name: main, state: {waiting: {reason: RunContainerError, message: opensesame}}, lastState: {terminated: {message: opensesame}}},
			{name: other, state: {terminated: {reason: Error, message: readable}}}]}}`))
	if last := string(stored.(*storedPod).last); strings.Contains(last, "opensesame") || !strings.Contains(last, "readable") {
		t.Errorf("got %q", last)
	}
}
