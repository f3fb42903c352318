package ingest

import (
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (s *Service) handle(from *session, request *epitaphv1.ReportRequest) {
	s.Sessions.hear(from, request.GetAnswer() != nil)
	switch kind := request.GetKind().(type) {
	case *epitaphv1.ReportRequest_Heartbeat, *epitaphv1.ReportRequest_Answer:
	case *epitaphv1.ReportRequest_Event:
		if gone := kind.Event.GetGone(); s.leads() && gone != nil {
			s.handleGone(from, kind.Event.GetSequence(), gone)
		} else if s.leads() {
			s.handleEvent(from, kind.Event.GetSequence(), kind.Event.GetEvent())
		}
	case *epitaphv1.ReportRequest_Findings:
		from.found(kind.Findings)
	case *epitaphv1.ReportRequest_PreviousBoot:
		if previous := kind.PreviousBoot; !identifier(previous.GetBootId()) || previous.GetBootId() == from.bootID || !previous.GetEnded().IsValid() {
			s.Dropped.WithLabelValues("malformed").Inc()
		} else if s.leads() {
			previous.PstoreLog, previous.KdumpLog = lastgasp.CleanLog(previous.GetPstoreLog()), lastgasp.CleanLog(previous.GetKdumpLog())
			s.Rebooted(from.node, previous)
		}
	case *epitaphv1.ReportRequest_Registration:
		s.register(from, kind.Registration.GetNetconsole(), kind.Registration.GetCoverage())
	case *epitaphv1.ReportRequest_Status:
		s.handleStatus(from, kind.Status)
	default:
		s.Dropped.WithLabelValues("malformed").Inc()
	}
}

// handleEvent acknowledges even what it drops, which the agent would otherwise send for ever.
func (s *Service) handleEvent(from *session, sequence uint64, event *epitaphv1.Event) {
	key, ok := s.admit(from, event)
	if !ok {
		from.ack(sequence)
		return
	}
	first := s.Sessions.firstSight(from, sequence)
	if first {
		s.Publish(event) // before the verdict that it leads to
		s.Warnings.Announce(event)
	}
	switch {
	case event.GetContainerExit() != nil:
		s.Judge.AddExit(key, event.GetContainerExit(), sequence, func() { from.ack(sequence) })
		return
	case event.GetStorageOverrun() != nil:
		s.Judge.AddPassing(key, event.GetStorageOverrun(), sequence, func() { from.ack(sequence) })
		return
	case event.GetProcessOom() != nil && first:
		s.Judge.AddOOM(key, verdict.OOM{Time: event.GetTime().AsTime(), ProcessOOM: event.GetProcessOom()})
	}
	from.ack(sequence)
}

func (s *Service) handleGone(from *session, sequence uint64, gone *epitaphv1.GonePod) {
	release := func() { from.ack(sequence) }
	pod, history, err := podstate.Recall(gone)
	if err != nil || !identifier(gone.GetUid()) {
		s.Dropped.WithLabelValues("malformed").Inc()
		release()
		return
	}
	if node, exists := s.Cache.Holds(pod); pod.Spec.NodeName != from.node || exists && node != from.node {
		s.Dropped.WithLabelValues("foreign").Inc()
		release()
		return
	}
	s.Judge.AddGone(kube.KeyOf(pod), pod, history, release)
}

func (s *Service) handleStatus(from *session, report *epitaphv1.Status) {
	s.register(from, report.GetNetconsole(), report.GetCoverage()) // from an agent that sends no Registration
	if !cleanStatus(report) {
		s.Dropped.WithLabelValues("malformed").Inc()
		return
	}
	if !s.leads() {
		report.Overruns = nil
		report.Pressures = nil
		report.Threats = nil
	}
	trouble := remedy.Trouble{Threats: report.GetThreats()}
	for _, event := range report.GetOverruns() {
		if key, ok := s.admit(from, event); ok && event.GetStorageOverrun() != nil {
			s.Judge.AddOverrun(key, event.GetStorageOverrun())
			trouble.Overruns = append(trouble.Overruns, remedy.Overrun{UID: key.UID, StorageUse: event.GetStorageOverrun()})
		}
	}
	s.Remedies.Note(from.node, trouble)
	for _, pressure := range report.GetPressures() {
		s.Judge.AddPressure(from.node, pressure)
	}
}

// admit checks an event, and replaces what it says of its node and its pod with what the aggregator knows.
func (s *Service) admit(from *session, event *epitaphv1.Event) (kube.PodKey, bool) {
	if !clean(event) {
		s.Dropped.WithLabelValues("malformed").Inc()
		return kube.PodKey{}, false
	}
	key := kube.PodKey{Node: from.node, UID: event.GetPod().GetUid()}
	if s.Judge.Name(from.node, event.GetPod()) || event.GetNode() != "" && event.GetNode() != from.node {
		s.Dropped.WithLabelValues("foreign").Inc()
		return kube.PodKey{}, false
	}
	event.Node = from.node
	for _, ref := range event.GetFilesystemWarning().GetEvictionOrder() {
		s.Judge.Name(from.node, ref)
	}
	for _, grower := range event.GetFilesystemWarning().GetGrowers() {
		s.Judge.Name(from.node, grower.GetPod())
	}
	return key, true
}
