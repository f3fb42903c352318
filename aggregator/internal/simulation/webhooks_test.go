package simulation

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"epitaph.dev/epitaph/aggregator/internal/webhooks"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/wire"
)

// withWebhooks runs a story with every webhook and two aggregators. review sends a request to the standby.
func withWebhooks(t *testing.T, name string, play func(w *world, m *machine, review func(admissionv1.AdmissionRequest) (patch []byte))) {
	t.Run(name, func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			w.options.Webhooks = webhooks.Options{NameCallers: true, RestoreNodes: true, AdaptRetries: true}
			client := registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{}}
			w.api.Put("validatingwebhookconfigurations", &registrationv1.ValidatingWebhookConfiguration{
				ObjectMeta: metav1.ObjectMeta{Name: wire.NameCallers}, Webhooks: []registrationv1.ValidatingWebhook{{ClientConfig: client}},
			})
			for _, name := range []string{wire.RestoreNodes, wire.AdaptRetries} {
				w.api.Put("mutatingwebhookconfigurations", &registrationv1.MutatingWebhookConfiguration{
					ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []registrationv1.MutatingWebhook{{ClientConfig: client}},
				})
			}
			w.start(3, 2)
			time.Sleep(time.Minute)
			var standby http.Handler
			w.do(func() {
				standby = w.replicas[1].process.handlers.Webhooks
				client = fakeapi.List[*registrationv1.MutatingWebhookConfiguration](w.api, "mutatingwebhookconfigurations")[0].Webhooks[0].ClientConfig
			})
			post := func(path string, request admissionv1.AdmissionRequest) *httptest.ResponseRecorder {
				answer := httptest.NewRecorder()
				body := bytes.NewReader(raw(w, &admissionv1.AdmissionReview{Request: &request}).Raw)
				standby.ServeHTTP(answer, httptest.NewRequestWithContext(w.ctx, http.MethodPost, path, body))
				return answer
			}
			if answer := post("/", admissionv1.AdmissionRequest{}); answer.Code != http.StatusNotFound {
				w.t.Errorf("without the secret: got %v", answer)
			}
			play(w, w.machines[1], func(request admissionv1.AdmissionRequest) []byte {
				var review admissionv1.AdmissionReview
				answer := post(*client.Service.Path, request)
				if err := json.Unmarshal(answer.Body.Bytes(), &review); err != nil || !review.Response.Allowed {
					w.t.Fatalf("got %v", answer)
				}
				return review.Response.Patch
			})
		})
	})
}

func raw(w *world, object runtime.Object) runtime.RawExtension {
	encoded, err := json.Marshal(object)
	if err != nil {
		w.t.Fatal(err)
	}
	return runtime.RawExtension{Raw: encoded}
}

func deletion(w *world, resource string, object runtime.Object, user string) admissionv1.AdmissionRequest {
	r := admissionv1.AdmissionRequest{Operation: admissionv1.Delete, OldObject: raw(w, object), Namespace: object.(metav1.Object).GetNamespace()}
	r.Resource.Resource = resource
	r.UserInfo.Username = user
	return r
}

func (w *world) deletePod(name string) {
	fakeapi.Edit(w.api, "pods", w.pod(name), func(pod *corev1.Pod) {
		pod.DeletionGracePeriodSeconds = new(int64(30))
		pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(30 * time.Second)))
	})
}

func TestCallers(t *testing.T) {
	type reviewer = func(admissionv1.AdmissionRequest) []byte
	withWebhooks(t, "the last one is named", func(w *world, _ *machine, review reviewer) {
		var pod *corev1.Pod
		w.do(func() { pod = w.pod("db-1") })
		review(deletion(w, "pods", pod, "mallory"))
		review(deletion(w, "pods", pod, "alice"))
		w.do(func() { w.deletePod(pod.Name) })
		w.awaitVerdict(pod, api.Deleted, api.FaultOperator, "Deleted by alice.")
	})
	withWebhooks(t, "requests that came to nothing are forgotten", func(w *world, _ *machine, review reviewer) {
		var refused, dryRun, earlier *corev1.Pod
		w.do(func() { refused, dryRun, earlier = w.pod("db-0"), w.pod("db-1"), w.pod("db-2").DeepCopy() })
		review(deletion(w, "pods", refused, "alice"))
		time.Sleep(11 * time.Second)
		request := deletion(w, "pods", dryRun, "alice")
		request.DryRun = new(true)
		review(request)
		earlier.UID = "an earlier one's"
		review(deletion(w, "pods", earlier, "alice"))
		w.do(func() {
			for _, pod := range []*corev1.Pod{refused, dryRun, earlier} {
				w.deletePod(pod.Name)
			}
		})
		w.demandSilence(0)
	})
	withWebhooks(t, "a Node's, across its finalizer", func(w *world, m *machine, review reviewer) {
		var node *corev1.Node
		var pod *corev1.Pod
		w.do(func() { node, pod = m.node(), m.jobPod() })
		review(deletion(w, "nodes", node, "alice"))
		w.do(func() { m.editNode(func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) }) })
		time.Sleep(time.Minute)
		w.do(m.deleteNode)
		w.awaitVerdict(pod, api.NodeLost, api.FaultOperator, "by alice")
	})
}

func TestAReturningNodeIsRestored(t *testing.T) {
	for machineID, want := range map[string]int{"node-1": 1, "another machine of that name": 0} {
		withWebhooks(t, machineID, func(w *world, m *machine, review func(admissionv1.AdmissionRequest) []byte) {
			w.do(func() {
				m.editNode(func(n *corev1.Node) {
					n.Labels = map[string]string{"node-role.kubernetes.io/gpu": ""}
					n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
				})
				m.panic(w.replicas...)
			})
			w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "")
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name}}
			node.Status.NodeInfo.SystemUUID = machineID
			request := admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: raw(w, node)}
			request.Resource.Resource = "nodes"
			if patch := review(request); patch != nil {
				steps, _ := jsonpatch.DecodePatch(patch)
				patched, _ := steps.Apply(request.Object.Raw)
				if err := json.Unmarshal(patched, node); err != nil || len(node.Spec.Taints) != 2 {
					w.t.Fatalf("got %s and %v", patch, err)
				}
			}
			w.do(func() { w.api.Put("nodes", node) })
			w.await(func() error {
				returned := w.nodeRecords()[0].Record.Returned != nil
				return unless(returned && len(m.node().Labels) == want && len(m.node().Spec.Taints) == want, "the Node is %+v", m.node())
			})
		})
	}
}
