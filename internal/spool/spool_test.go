package spool

import (
	"bytes"
	"context"
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func exit(code int32) *epitaphv1.Event {
	return &epitaphv1.Event{Kind: &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{ExitCode: code}}}
}

func crossing() *epitaphv1.Event {
	return &epitaphv1.Event{Kind: &epitaphv1.Event_SignalCrossing{SignalCrossing: &epitaphv1.SignalCrossing{}}}
}

func open(path string) (*Spool, sources.Status) {
	var board sources.Board
	return Open(path, board.Add("spool")), board.All()["spool"]
}

func shut(t *testing.T, s *Spool) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Run(ctx); err != nil {
		t.Fatal(err)
	}
}

func codes(s *Spool) (all []int32) {
	for _, held := range s.After(0) {
		if e := held.GetEvent().GetContainerExit(); e != nil {
			all = append(all, e.GetExitCode())
		}
	}
	return all
}

func TestWhatIsUnacknowledgedSurvivesRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spool")
	random := rand.New(rand.NewPCG(1, 2))
	s, _ := open(path)
	id := s.ID()
	want := []int32(nil)
	highest := uint64(0)
	for step := range int32(600) {
		switch held := s.After(0); {
		case step%50 == 49:
			shut(t, s)
			s, _ = open(path)
		case len(held) > 0 && random.IntN(2) == 0:
			i := random.IntN(len(held))
			s.Ack([]uint64{held[i].GetSequence(), 12345})
			want = slices.Delete(want, i, i+1)
		default:
			s.Append(exit(step))
			want = append(want, step)
			added := s.After(highest)
			if len(added) != 1 {
				t.Fatalf("step %d: the sequence did not rise past %d: %v", step, highest, added)
			}
			highest = added[0].GetSequence()
		}
		if got := codes(s); !slices.Equal(got, want) || s.ID() != id {
			t.Fatalf("step %d: got %v, want %v", step, got, want)
		}
	}
	shut(t, s)
	if info, err := os.Stat(path); err != nil || info.Size() != fileBytes {
		t.Errorf("the file changed its size: %v, %v", info, err)
	}
}

func TestAFullSpoolKeepsExitsAndTellsTheLoss(t *testing.T) {
	s, _ := open(filepath.Join(t.TempDir(), "spool"))
	defer shut(t, s)
	s.Append(exit(0))
	s.Append(crossing())
	for code := range int32(slots - 1) {
		s.Append(exit(code + 1)) // the last one pushes out the crossing
	}
	s.Append(crossing())
	if got := codes(s); len(got) != slots || got[0] != 0 {
		t.Fatalf("got %d exits, from %d", len(got), got[0])
	}
	s.Append(exit(slots))
	if got := codes(s); got[0] != 1 || got[slots-1] != slots {
		t.Fatalf("got exits from %d to %d", got[0], got[slots-1])
	}
	s.Ack([]uint64{s.After(0)[0].GetSequence()})
	if _, lost := s.Counts(); lost != 3 || s.After(0)[slots-1].GetEvent().GetLoss().GetCount() != 3 {
		t.Errorf("counted %d, and told %v", lost, s.After(0)[slots-1])
	}
}

// formatOne is a file of format 1, byte for byte, with an exit of code 7 in its second slot.
func formatOne(t *testing.T) []byte {
	content := make([]byte, 2049*2048)
	for offset, text := range map[int]string{
		0:    "4550495441504800" + "01000000" + "05000000" + "000102030405060708090a0b0c0d0e0f",
		4096: "0ec5c495" + "0c000000" + "088980808050120452022007",
	} {
		if _, err := hex.Decode(content[offset:], []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	return content
}

func openContent(t *testing.T, content []byte) (string, *Spool, sources.Status) {
	path := filepath.Join(t.TempDir(), "spool")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	s, status := open(path)
	t.Cleanup(func() { shut(t, s) })
	return path, s, status
}

func TestFormatOneOpens(t *testing.T) {
	_, s, status := openContent(t, formatOne(t))
	if held := s.After(0); status.State != sources.OK || s.ID() != "000102030405060708090a0b0c0d0e0f" ||
		!slices.Equal(codes(s), []int32{7}) || held[0].GetSequence() != 5<<32+9 {
		t.Errorf("got %+v with %v", status, held)
	}
}

func TestADamagedSlotIsCountedAndCostsNoOther(t *testing.T) {
	content := formatOne(t)
	copy(content[2048:], "torn write")
	_, s, _ := openContent(t, content)
	if held := s.After(0); len(held) != 2 || !slices.Equal(codes(s), []int32{7}) || held[1].GetEvent().GetLoss().GetCount() != 1 {
		t.Errorf("got %v", held)
	}
}

func TestAFileThatCannotBeReadIsLeftAlone(t *testing.T) {
	later := formatOne(t)
	later[8] = 2
	for complaint, content := range map[string][]byte{"format 2": later, "not a spool": []byte("someone's notes")} {
		path, s, status := openContent(t, content)
		s.Append(exit(1))
		after, err := os.ReadFile(path)
		if status.State != sources.Degraded || !strings.Contains(status.Detail, complaint) || err != nil || !bytes.Equal(after, content) || len(codes(s)) != 1 {
			t.Errorf("%s: got %+v, %v", complaint, status, err)
		}
	}
}

func TestASecondAgentDoesNotShareTheFile(t *testing.T) {
	path, first, _ := openContent(t, formatOne(t))
	if second, status := open(path); status.State != sources.Degraded || second.ID() == first.ID() {
		t.Errorf("got %+v", status)
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnePodsFloodPushesOutOnlyItsOwn(t *testing.T) {
	s, _ := open(filepath.Join(t.TempDir(), "spool"))
	defer shut(t, s)
	of := func(uid string, e *epitaphv1.Event) *epitaphv1.Event { e.Pod = &epitaphv1.PodRef{Uid: uid}; return e }
	s.Append(of("quiet", exit(1)))
	s.AppendGone(&epitaphv1.GonePod{Uid: "quiet"})
	for range slots + 10 {
		s.Append(of("noisy", exit(2)))
	}
	if held := s.After(0); held[0].GetEvent().GetPod().GetUid() != "quiet" || held[1].GetGone() == nil {
		t.Errorf("the oldest are %v", held[:2])
	}
	if _, lost := s.Counts(); lost != 12 {
		t.Errorf("%d were lost", lost)
	}
}

// FuzzOpen overwrites a part of a good file, and cuts it.
func FuzzOpen(f *testing.F) {
	f.Add(uint32(0), []byte("x"), uint32(0))
	f.Add(uint32(8), []byte{2}, uint32(0))
	f.Add(uint32(12), []byte{255, 255, 255, 255}, uint32(0))
	f.Add(uint32(slotBytes+4), []byte{255, 255, 255, 255}, uint32(0))
	f.Add(uint32(slotBytes+9), []byte{0}, uint32(0))
	f.Add(uint32(0), []byte{}, uint32(fileBytes-slotBytes-5))
	f.Fuzz(func(t *testing.T, at uint32, damage []byte, cut uint32) {
		path := filepath.Join(t.TempDir(), "spool")
		s, _ := open(path)
		s.Append(exit(1))
		shut(t, s)
		content, err := os.ReadFile(path)
		copy(content[at%(3*slotBytes):], damage)
		if err != nil || os.WriteFile(path, content[:fileBytes-cut%fileBytes], 0o600) != nil {
			t.Fatal(err)
		}
		s, _ = open(path)
		defer shut(t, s)
		s.Append(exit(2))
		if !slices.Contains(codes(s), 2) {
			t.Errorf("a new exit is not among %v", codes(s))
		}
	})
}
