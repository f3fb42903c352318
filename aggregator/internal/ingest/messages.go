package ingest

import (
	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/headline"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (s *Service) handle(from *agents.Session, request *epitaphv1.ReportRequest) {
	s.Sessions.NoteMessage(from, request.GetAnswer() != nil)
	switch kind := request.GetKind().(type) {
	case *epitaphv1.ReportRequest_Answer:
	case *epitaphv1.ReportRequest_Heartbeat:
		if sent := kind.Heartbeat.GetSent(); sent.IsValid() {
			s.Sessions.NoteClock(from, sent.AsTime())
		}
	case *epitaphv1.ReportRequest_Event:
		s.handleSpooled(from, kind.Event)
	case *epitaphv1.ReportRequest_Findings:
		from.TakeFindings(kind.Findings)
	case *epitaphv1.ReportRequest_PreviousBoot:
		s.handlePreviousBoot(from, kind.PreviousBoot)
	case *epitaphv1.ReportRequest_Registration:
		s.register(from, kind.Registration)
	case *epitaphv1.ReportRequest_Status:
		s.handleStatus(from, kind.Status)
	default:
		s.Dropped.WithLabelValues("malformed").Inc()
	}
}

func (s *Service) handlePreviousBoot(from *agents.Session, previous *epitaphv1.PreviousBoot) {
	if !identifier(previous.GetBootId()) || previous.GetBootId() == from.BootID || !previous.GetEnded().IsValid() {
		s.Dropped.WithLabelValues("malformed").Inc()
		return
	}
	if s.Sessions.Leads() {
		previous.PstoreLog = lastgasp.CleanLog(previous.GetPstoreLog())
		previous.KdumpLog = lastgasp.CleanLog(previous.GetKdumpLog())
		s.Nodes.ReportBoot(from.Node, previous)
	}
}

// handleSpooled does nothing on a standby. The agent sends its whole spool again to a new leader.
func (s *Service) handleSpooled(from *agents.Session, entry *epitaphv1.SequencedEvent) {
	switch {
	case !s.Sessions.Leads():
	case entry.GetGone() != nil:
		s.handleTombstone(from, entry.GetSequence(), entry.GetGone())
	case entry.GetLogTail() != nil:
		s.handleLogTail(from, entry.GetSequence(), entry.GetLogTail())
	default:
		s.handleEvent(from, entry.GetSequence(), entry.GetEvent())
	}
}

// handleEvent acknowledges even what it drops, which the agent would otherwise send for ever.
func (s *Service) handleEvent(from *agents.Session, sequence uint64, event *epitaphv1.Event) {
	key, ok := s.validate(from, event)
	if !ok {
		from.Ack(sequence)
		return
	}
	first := s.Sessions.IsNew(from, sequence)
	if first {
		s.Announcer.AgentEvent(event) // before the verdict that it leads to
	}
	switch {
	case event.GetContainerExit() != nil:
		s.Pods.AddExit(key, event.GetContainerExit(), event.GetTime().AsTime(), sequence, func() { from.Ack(sequence) })
		return
	case event.GetStorageOverrun() != nil:
		s.Pods.AddOverrunEvent(key, event.GetStorageOverrun(), sequence, func() { from.Ack(sequence) })
		return
	case event.GetProcessOom() != nil:
		oom := evidence.OOM{Time: event.GetTime().AsTime(), ProcessOOM: event.GetProcessOom()}
		if first {
			s.Pods.WarnOfOOM(key, oom)
		}
		s.Pods.AddOOM(key, oom, sequence, func() { from.Ack(sequence) })
		return
	}
	from.Ack(sequence)
}

func (s *Service) handleLogTail(from *agents.Session, sequence uint64, tail *epitaphv1.LogTail) {
	ack := func() { from.Ack(sequence) }
	if !cleanLogTail(tail) {
		s.Dropped.WithLabelValues("malformed").Inc()
		ack()
		return
	}
	s.Pods.AddLogTail(kube.PodKey{Node: from.Node, UID: tail.GetPodUid()}, tail, ack)
}

// cleanLogTail bounds, escapes and masks the words again. It reports false for a tail that is of no use.
func cleanLogTail(tail *epitaphv1.LogTail) bool {
	if !identifier(tail.GetPodUid()) || !identifier(tail.GetContainerId()) {
		return false
	}
	tail.Lines = lastwords.Tail(tail.GetLines(), lastwords.MaxLogBytes+lastwords.MaxLines)
	tail.Message = lastwords.Tail(tail.GetMessage(), lastwords.MessageBytes+lastwords.MaxLines)
	if len(tail.GetMillisecondsBefore()) != len(tail.GetLines()) {
		tail.MillisecondsBefore = nil
	}
	tail.Headline = text.Clean(lastwords.Tail([]string{tail.GetHeadline()}, headline.MaxBytes)[0], headline.MaxBytes)
	if !validError(tail.GetError()) {
		tail.Error = nil
	}
	return true
}

func (s *Service) handleTombstone(from *agents.Session, sequence uint64, gone *epitaphv1.GonePod) {
	ack := func() { from.Ack(sequence) }
	pod, history, err := podstate.ReadTombstone(gone)
	if err != nil || !identifier(gone.GetUid()) {
		s.Dropped.WithLabelValues("malformed").Inc()
		ack()
		return
	}
	if known := s.Cache.PodWithUID(pod.UID); pod.Spec.NodeName != from.Node || known != nil && known.Spec.NodeName != from.Node {
		s.Dropped.WithLabelValues("foreign").Inc()
		ack()
		return
	}
	s.Pods.AddTombstone(kube.KeyOf(pod), pod, history, ack)
}

func (s *Service) handleStatus(from *agents.Session, report *epitaphv1.Status) {
	if !cleanStatus(report) {
		s.Dropped.WithLabelValues("malformed").Inc()
		return
	}
	if !s.Sessions.Leads() {
		report.Overruns = nil
		report.Pressures = nil
		report.Threats = nil
	}
	disks := remedy.DiskReport{Threats: report.GetThreats()}
	for _, event := range report.GetOverruns() {
		if key, ok := s.validate(from, event); ok && event.GetStorageOverrun() != nil {
			s.Pods.AddOverrun(key, event.GetStorageOverrun())
			disks.Overruns = append(disks.Overruns, remedy.Overrun{UID: key.UID, StorageUse: event.GetStorageOverrun()})
		}
	}
	s.Remedies.SetDiskReport(from.Node, disks)
	for _, pressure := range report.GetPressures() {
		s.Pods.AddPressure(from.Node, pressure)
	}
}

// validate checks an event, and replaces what it says of its node and its pod with what the aggregator knows.
func (s *Service) validate(from *agents.Session, event *epitaphv1.Event) (kube.PodKey, bool) {
	if !clean(event) {
		s.Dropped.WithLabelValues("malformed").Inc()
		return kube.PodKey{}, false
	}
	key := kube.PodKey{Node: from.Node, UID: event.GetPod().GetUid()}
	if s.Pods.NamePod(from.Node, event.GetPod()) || event.GetNode() != "" && event.GetNode() != from.Node {
		s.Dropped.WithLabelValues("foreign").Inc()
		return kube.PodKey{}, false
	}
	event.Node = from.Node
	for _, ref := range event.GetFilesystemWarning().GetEvictionOrder() {
		s.Pods.NamePod(from.Node, ref)
	}
	for _, grower := range event.GetFilesystemWarning().GetGrowers() {
		s.Pods.NamePod(from.Node, grower.GetPod())
	}
	return key, true
}
