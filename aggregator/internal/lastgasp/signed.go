package lastgasp

import (
	"bytes"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/text"
)

// signedGasp is what a boot has sent through eBPF. It holds at most 48 frames, and none before the kernel dies.
type signedGasp struct {
	reported bool
	pieces   [][]byte // of the log, the last first
}

// receiveFrame takes a frame from any address, since its seal says whose it is. It reports a boot's panic once,
// so a copy from another sender, another transport or an eavesdropper does nothing.
func (s *Receiver) receiveFrame(packet []byte) (found Panic, valid bool) {
	claimed, err := gaspframe.Parse(packet)
	if err != nil {
		s.malformed.Inc()
		return Panic{}, false
	}
	if s.cluster.Node(claimed.Node) == nil {
		s.unknown.Inc()
		return Panic{}, false
	}
	sender := s.senderOf(claimed.Node)
	frame, err := gaspframe.Open(packet, s.cluster.Root().BootKeys(claimed.Node, claimed.BootID).GetSigningKey())
	if err != nil || !sender.mayBeIn(frame.BootID) {
		s.unsigned.Inc()
		return Panic{}, false
	}
	s.accepted.Inc()
	sender.confirmBoot(frame.BootID)
	switch gasp := &sender.signed; frame.Kind {
	case gaspframe.Test:
		s.delivered(sender.node, text.Clean(string(frame.Text), maxTokenBytes))
	case gaspframe.Log:
		gasp.addPiece(frame)
	case gaspframe.Panic:
		if !gasp.reported {
			gasp.reported = true
			message := sender.redact(string(frame.Text), MaxMessageBytes)
			found = Panic{Node: sender.node, BootID: sender.bootID, Proof: api.ProofSignature, Message: message}
		}
	}
	return found, true
}

func (g *signedGasp) addPiece(frame gaspframe.Frame) {
	if g.pieces == nil {
		g.pieces = make([][]byte, frame.Count)
	}
	if int(frame.Count) == len(g.pieces) {
		g.pieces[frame.Index] = frame.Text
	}
}

// records returns the whole lines that have come, and whether that is all of them.
func (g *signedGasp) records() (lines []byte, complete bool) {
	complete = len(g.pieces) > 0
	afterGap := false
	wholeLines := func() []byte { return lines[:bytes.LastIndexByte(lines, '\n')+1] }
	for i := len(g.pieces) - 1; i >= 0; i-- {
		piece := g.pieces[i]
		if piece == nil {
			lines = wholeLines()
			complete = false
			afterGap = true
			continue
		}
		if afterGap {
			var found bool
			_, piece, found = bytes.Cut(piece, []byte{'\n'})
			afterGap = !found
		}
		lines = append(lines, piece...)
	}
	return wholeLines(), complete
}

// signedLog is in the same form as the log from netconsole.
func (s *sender) signedLog() (log string, complete bool) {
	records, complete := s.signed.records()
	kept := tail{limit: provenLogBytes}
	for line := range strings.Lines(string(records)) {
		if d, err := parse(line[:min(len(line)-1, maxDatagramBytes)]); err == nil && d.extended && !isTestLine(d.Body) {
			kept.add(d.appendStamp(nil), s.redact(d.Body, maxLineBytes))
		}
	}
	return string(kept.kept()), complete
}
