package queue

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "500": 500 * MiB, "500M": 500 * MiB, "500mb": 500 * MiB, "64k": 64 * KiB,
		"4G": 4 * GiB, "4GB": 4 * GiB, "1.5g": 1536 * MiB, ".5G": 512 * MiB, "2T": 2 * TiB,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%s: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", ".", "4B", "4 G", "4GG", "-1G", "+1G", "1,5G", "1.2.3", "1e3", "0x10", "NaN", "Inf", "UNLIMITED", "9999999T"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d, want an error", text, got)
		}
	}
}

func TestSizeAsText(t *testing.T) {
	for _, c := range []struct {
		size       Size
		flag, text string
	}{
		{0, "0M", "0M"},
		{1, "1M", "1M"}, // to sbatch, 0 would be a whole node
		{1536 * MiB, "1536M", "1536M"},
		{4 * GiB, "4G", "4G"},
		{4*GiB + 1, "4097M", "4097M"},
		{16000 * MiB, "16000M", "15.6G"},
		{TiB, "1024G", "1024G"},
	} {
		if c.size.Flag() != c.flag || c.size.String() != c.text {
			t.Errorf("%d: got %s and %s, want %s and %s", c.size, c.size.Flag(), c.size, c.flag, c.text)
		}
	}
}
