package gaspframe

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

var key = bytes.Repeat([]byte{7}, KeyBytes)

func TestEveryByteIsAuthenticated(t *testing.T) {
	packet := NewSealer("node", "boot", key).Append(nil, Panic, 0, 0, []byte("why"))
	if f, err := Open(packet, key); err != nil || f.Header != (Header{Kind: Panic, Node: "node", BootID: "boot"}) || string(f.Text) != "why" {
		t.Fatalf("got %+v, %v", f, err)
	}
	for i := range packet {
		for bit := range 8 {
			changed := slices.Clone(packet)
			changed[i] ^= 1 << bit
			if _, err := Open(changed, key); err == nil {
				t.Errorf("bit %d of byte %d can be changed", bit, i)
			}
		}
	}
	unkeyed := NewSealer("node", "boot", nil).Append(nil, Panic, 0, 0, nil)
	for _, tried := range [][]byte{nil, key} {
		if _, err := Open(unkeyed, tried); err == nil {
			t.Errorf("a frame without a key opens with %q", tried)
		}
	}
}

func TestNoFrameShowsItsTextOrTheKey(t *testing.T) {
	sealer := NewSealer("node", "boot", key)
	text := []byte("password=hunter2")
	sent := sealer.Append(nil, Test, 0, 0, text)
	sent = sealer.Append(sent, Panic, 0, 0, text)
	sent = sealer.AppendLog(sent, bytes.Repeat(text, 2000))
	if bytes.Contains(sent, text[:8]) || bytes.Contains(sent, key[:8]) {
		t.Errorf("got %.200q", sent)
	}
}

// Each Sealer stands for a sender, or a restart of one. A text of zeros shows the key stream, which is the same whenever
// the key and the nonce are.
func TestNoKeyStreamIsUsedTwiceInABoot(t *testing.T) {
	zeros := make([]byte, 16)
	seen := map[string]bool{}
	for range 100 {
		sealer := NewSealer("node", "boot", key)
		for _, kind := range []Kind{Test, Test, Panic, Log, Log} {
			packet := sealer.Append(nil, kind, 0, 1, zeros)
			stream := string(packet[len(packet)-tagBytes-len(zeros):][:len(zeros)])
			if seen[stream] {
				t.Fatalf("%x came twice", stream)
			}
			seen[stream] = true
		}
	}
}

// UDP_SEGMENT cuts a send at each MaxFrameBytes.
func TestALogIsCutAtFullFrames(t *testing.T) {
	longest := NewSealer(strings.Repeat("n", 253), strings.Repeat("b", 128), key)
	if longest.Room() < MaxMessageBytes {
		t.Errorf("the longest names leave %d bytes", longest.Room())
	}
	for _, size := range []int{0, 1, longest.Room(), longest.Room() + 1, 32 << 10} {
		log := make([]byte, size)
		for i := range log {
			log[i] = byte(i % 251)
		}
		var joined []byte
		for packet := range slices.Chunk(longest.AppendLog(nil, log), MaxFrameBytes) {
			f, err := Open(packet, key)
			if err != nil {
				t.Fatalf("%d bytes: %v", size, err)
			}
			joined = slices.Concat(f.Text, joined)
		}
		if !bytes.Equal(joined, log) {
			t.Errorf("%d bytes have become %d others", size, len(joined))
		}
	}
}

func FuzzParse(f *testing.F) {
	sealer := NewSealer("node", "boot", key)
	f.Add(sealer.Append(nil, Test, 0, 0, []byte("1 0 udp")))
	f.Add(sealer.Append(nil, Log, 2, 3, nil))
	f.Add(sealer.Append(nil, Log, 3, 3, nil))
	f.Add(NewSealer("", "", key).Append(nil, Panic, 0, 0, nil))
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, packet []byte) {
		read, readErr := Read(bytes.NewReader(packet), make([]byte, MaxFrameBytes))
		header, err := Parse(packet)
		frame, openErr := Open(packet, key)
		if openErr == nil && (err != nil || frame.Header != header) {
			t.Errorf("%q opens as %+v, and parses as %+v: %v", packet, frame, header, err)
		}
		if err != nil {
			return
		}
		if !bytes.Equal(read, packet) {
			t.Errorf("a stream of %q gave %q: %v", packet, read, readErr)
		}
		text := make([]byte, len(packet)-fixedBytes-len(header.Node)-len(header.BootID))
		again := NewSealer(header.Node, header.BootID, key).Append(nil, header.Kind, int(header.Index), int(header.Count), text)
		copy(again[saltAt:namesAt], packet[saltAt:])
		if textAt := len(packet) - tagBytes - len(text); len(again) != len(packet) || !bytes.Equal(again[:textAt], packet[:textAt]) {
			t.Errorf("%q was read as %+v", packet, header)
		}
	})
}
