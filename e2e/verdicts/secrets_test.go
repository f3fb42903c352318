//go:build lab

package verdicts

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/lastwords"
)

// The values in these scenarios are plain words, which no pattern would mask.

// spec lays YAML over a pod's spec and its container. NAME in it is the scene's name.
func (s scene) spec(t *testing.T, ofPod, ofContainer string) change {
	return func(p *corev1.Pod) {
		lab.Check(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(ofPod, "NAME", s.name)), &p.Spec))
		lab.Check(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(ofContainer, "NAME", s.name)), &p.Spec.Containers[0]))
	}
}

func (s scene) secret(t *testing.T, data string) {
	lab.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: %s}", s.name, data))
}

const (
	secretVariable = `{env: [{name: A, valueFrom: {secretKeyRef: {name: NAME, key: key}}}]}`
	secretVolume   = `{volumes: [{name: v, secret: {secretName: NAME}}]}`
	wholeMount     = `{volumeMounts: [{name: v, mountPath: /v}]}`
	// untilTold reads the volume at its start and at its end, which comes with the file /tmp/end.
	untilTold = `old=$(cat /v/key); touch /tmp/up; until [ -e /tmp/end ]; do sleep 1; done; echo "had $old, has $(cat /v/key)"; exit 1`
)

// rotate returns once the kubelet has written a new value into the pods' volumes.
func (s scene) rotate(t *testing.T, value string, pods ...*corev1.Pod) {
	lab.Run(t, "kubectl", "patch", "secret", s.name, "-p", `{"stringData": {"key": "`+value+`"}}`)
	for _, pod := range pods {
		try := 0
		lab.Eventually(t, func() error {
			try++
			lab.Run(t, "kubectl", "annotate", "--overwrite", "pod", pod.Name, fmt.Sprint("sync=", value, try)) // or it would take a minute
			got := lab.SSH(t, s.node, "cat /var/lib/kubelet/pods/"+string(pod.UID)+"/volumes/*secret/v/key")
			return lab.Unless(got == value, "the volume has %q", got)
		})
	}
}

func tellToEnd(t *testing.T, pod *corev1.Pod) { onNode(t, pod.Name, "touch /proc/$pid/root/tmp/end") }

// demandWords checks a pod's stored last words.
func demandWords(t *testing.T, pod *corev1.Pod, message []string, log ...string) {
	t.Helper()
	name := lab.AwaitRecord(t, pod, api.ApplicationError, api.FaultWorkload, `code 1`).Name
	var stored api.PodLastWords
	lab.Eventually(t, func() error {
		answer, err := lab.Try(nil, "kubectl", "get", "podlastwords", name, "-o", "json")
		if err != nil {
			return err
		}
		lab.Check(t, json.Unmarshal([]byte(answer), &stored))
		return lab.Unless(stored.Words.Log != nil || log == nil, "there is no log yet")
	})
	if !slices.Equal(stored.Words.Message, message) || !slices.Equal(stored.Words.Log, log) {
		t.Errorf("got %q and %q,\nwant %q and %q", stored.Words.Message, stored.Words.Log, message, log)
	}
}

func maskedFromEverySource(t *testing.T, s scene) {
	s.secret(t, `{key: aardvarkwalks}`)
	s.also("from").secret(t, `{B: "badger digs & naps"}`)
	s.also("files").secret(t, `{one: camelspits, lines: "dingohowls\neaglesoars\n"}`)
	s.also("projected").secret(t, `{key: ferrethides}`)
	s.also("sub").secret(t, `{key: geckoclimbs}`)
	lab.Apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: `+s.name+`}, data: {key: heronwades, file: ibisflies}}`)
	pod := s.create(t, `echo "env $A, $DB_B, $URL"; echo "argument $(A)"
		printf u:$A | base64; echo "escaped badger+digs+%26+naps, badger digs \u0026 naps"
		echo "file $(cat /v/one)"; cat /v/lines; echo "projected $(cat /p/key), subPath $(cat /sub)"
		echo "readable $C, $(cat /p/file), $HOSTNAME"; echo "message $A $C" > /dev/termination-log; exit 1`,
		s.spec(t, `{volumes: [
			{name: v, secret: {secretName: NAME-files}}, {name: sub, secret: {secretName: NAME-sub}},
			{name: p, projected: {sources: [{secret: {name: NAME-projected}}, {configMap: {name: NAME, items: [{key: file, path: file}]}}]}}]}`, `{
			envFrom: [{secretRef: {name: NAME-from}, prefix: DB_}],
			env: [{name: A, valueFrom: {secretKeyRef: {name: NAME, key: key}}}, {name: URL, value: "db/$(A)/x"},
				{name: C, valueFrom: {configMapKeyRef: {name: NAME, key: key}}}],
			volumeMounts: [{name: v, mountPath: /v}, {name: p, mountPath: /p}, {name: sub, mountPath: /sub, subPath: key}]}`))
	demandWords(t, pod, []string{"message *** heronwades"},
		"env ***, ***, db/***/x", "argument ***", "dT***", "escaped ***, ***", "file ***", "***", "***", "projected ***, subPath ***",
		"readable heronwades, ibisflies, "+pod.Name)

	s.demandUnsaid(t, "aardvark", "camelspits")
}

// demandUnsaid looks in all that Epitaph writes. The kubelet itself quotes a probe in its Events, and a termination message in the pod's status.
func (s scene) demandUnsaid(t *testing.T, values ...string) {
	t.Helper()
	places := map[string]string{
		"the records":     lab.Run(t, "kubectl", "get", "podepitaphs,podlastwords", "-o", "json"),
		"the annotations": lab.Run(t, "kubectl", "get", "pods", "-o", "jsonpath={.items[*].metadata.annotations}"),
		"the conditions":  lab.Run(t, "kubectl", "get", "pods", "-o", "jsonpath={.items[*].status.conditions}"),
		"the Events":      lab.Run(t, "kubectl", "get", "events", "--field-selector=source=epitaph", "-o", "json"),
	}
	// Another scenario may be replacing an agent.
	lab.Eventually(t, func() (err error) {
		places["the agents' log"], err = lab.Try(nil, "kubectl", "-n", lab.Namespace, "logs", "-l", "app.kubernetes.io/component=agent", "--tail=-1")
		return err
	})
	for _, page := range []string{"pods", "events", "sources"} {
		lab.Eventually(t, func() error {
			shown, err := lab.Debug[json.RawMessage](s.node, page)
			places["the debug page "+page] = string(shown)
			return err
		})
	}
	for place, text := range places {
		for _, value := range values {
			if at := strings.Index(text, value); at >= 0 {
				t.Errorf("a value is in %s: %s", place, text[max(0, at-300):at+len(value)])
			}
		}
	}
}

// The runtime removes such a container's environment within moments of its start.
func maskedAfterAnInstant(t *testing.T, s scene) {
	s.secret(t, `{key: aardvarkwalks}`)
	var pods []*corev1.Pod
	for i := range 5 {
		pods = append(pods, s.also(fmt.Sprint(i)).create(t, `echo "refused $key in $PATH"; exit 1`,
			s.spec(t, "{}", `{envFrom: [{secretRef: {name: NAME}}], env: [{name: PATH, value: /usr/bin:/bin}]}`)))
	}
	for _, pod := range pods {
		demandWords(t, pod, nil, "refused *** in /usr/bin:/bin")
	}
}

var secretScenarios = []scenario{
	{"secrets-1", "node1", maskedFromEverySource},
	{"secrets-2", "node2", maskedFromEverySource},
	{"secrets-instant-1", "node1", maskedAfterAnInstant},
	{"secrets-instant-2", "node2", maskedAfterAnInstant},
	{"secrets-message-only", "node1", func(t *testing.T, s scene) {
		s.secret(t, `{key: aardvarkwalks}`)
		pod := s.create(t, `echo "refused $A" > /tmp/said; exit 1`, s.spec(t, "{}", secretVariable), s.spec(t, "{}", `{terminationMessagePath: /tmp/said}`))
		demandWords(t, pod, []string{"refused ***"})
	}},
	{"secrets-in-a-probe", "node2", func(t *testing.T, s scene) {
		s.secret(t, `{key: aardvarkwalks}`)
		const probe = `{livenessProbe: {failureThreshold: 1, timeoutSeconds: 120, exec: {command: [sh, -c, 'echo "$A$((6*7)): connection refused"; exit 1']}}}`
		plain := s.also("plain").create(t, stubborn, s.spec(t, "{}", probe))
		secret := s.create(t, stubborn, s.spec(t, "{}", probe), s.spec(t, "{}", secretVariable))
		for _, pod := range []*corev1.Pod{plain, secret} {
			lab.AwaitRecord(t, pod, api.ProbeFailed, api.FaultWorkload, `failed its liveness probe \(connection refused\)`)
		}
		awaitWhy(t, `\| 42: connection refused`, plain.Name)
		s.demandUnsaid(t, "aardvark")
	}},
	{"secrets-rotated", "node1", func(t *testing.T, s scene) {
		s.secret(t, `{key: aardvarkwalks}`)
		pod := s.start(t, untilTold, s.spec(t, secretVolume, wholeMount))
		s.rotate(t, "badgerdigs", pod)
		tellToEnd(t, pod)
		demandWords(t, pod, nil, "had ***, has ***")
	}},
	{"secrets-before-the-agent", "node2", func(t *testing.T, s scene) {
		s.secret(t, `{key: aardvarkwalks}`)
		variable := s.also("variable").start(t, `mkdir /v; echo $A > /v/key; `+untilTold, s.spec(t, "{}", secretVariable))
		whole := s.also("whole").start(t, untilTold, s.spec(t, secretVolume, wholeMount))
		subPath := s.also("sub-path").start(t, untilTold, s.spec(t, secretVolume, `{volumeMounts: [{name: v, mountPath: /v/key, subPath: key}]}`))
		s.rotate(t, "badgerdigs", whole, subPath)
		unchanged := s.also("unchanged").start(t, untilTold, s.spec(t, secretVolume, wholeMount))

		lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pod", "-l", "app.kubernetes.io/component=agent", "--field-selector=spec.nodeName="+s.node)
		for _, source := range []string{"exits", "bundles", "pods"} {
			lab.AwaitSource(t, s.node, source, "ok", "")
		}
		for _, pod := range []*corev1.Pod{variable, subPath, unchanged} {
			tellToEnd(t, pod)
			demandWords(t, pod, nil, "had ***, has ***")
		}
		tellToEnd(t, whole)
		demandWords(t, whole, nil, lastwords.Withheld)
	}},
}
