package local

import "testing"

func TestWidthIsThatOfRunPl(t *testing.T) {
	for tasks, want := range map[int]int{3: 10, 10: 10, 13: 13, 14: 10, 100: 10} {
		if got := Width(tasks, 10); got != want {
			t.Errorf("%d tasks on 10 CPUs: got %d at once, want %d", tasks, got, want)
		}
	}
}
