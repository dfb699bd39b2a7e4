package process

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"
)

// A process that is killed cannot end its tree, and where there are no cgroups nothing else would. So it
// runs below a guard, and whichever of the two outlives the other kills the tree.

// Guard runs this program again with these arguments, followed by one for Guarded, and returns its status.
// With spares, the processes that it leaves are left alone if that status is 0.
func Guard(args []string, heeded []os.Signal, spares bool) (status int, err error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, heeded...)
	tree := Adopt()
	// The child's end keeps its number, so that it displaces no descriptor that the tasks are to inherit.
	var line [2]int
	if err := syscall.Pipe(line[:]); err != nil {
		return 0, err
	}
	syscall.CloseOnExec(line[1])
	self, err := Self()
	if err == nil {
		argv := append(append([]string{os.Args[0]}, args...), strconv.Itoa(line[0]))
		_, err = tree.Start(Command{Path: self, Argv: argv, Env: os.Environ(), Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	}
	if err != nil {
		return 0, err
	}
	for {
		select {
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			_, _ = syscall.Write(line[1], []byte{byte(number)})
		case <-tree.Changed:
			if exit := tree.Reap(); exit.Ended {
				if exit.Code != 0 || !spares {
					tree.Kill()
				}
				return exit.Code, nil
			}
		}
	}
}

// ToGuard is a signal that the guard has had, and not this process.
type ToGuard struct{ Number syscall.Signal }

func (s ToGuard) String() string { return s.Number.String() }
func (ToGuard) Signal()          {}

// Guarded is for the process that Guard has started, given its last argument. It sends each signal that the guard gets as a ToGuard.
func Guarded(line string, signals chan<- os.Signal) *Tree {
	fd, _ := strconv.Atoi(line)
	syscall.CloseOnExec(fd)
	tree, guard := Adopt(), Pollable(fd)
	go func() {
		for number := make([]byte, 1); ; {
			if _, err := guard.Read(number); err != nil {
				break
			}
			select {
			case signals <- ToGuard{syscall.Signal(number[0])}:
			default: // the kernel too merges signals that nobody takes
			}
		}
		// Whoever started the guard takes the attempt for over, so there is no time for a grace or a result.
		tree.mu.Lock()
		Kill(tree.descendants)
		os.Exit(1)
	}()
	return tree
}

// Pollable wraps a descriptor so that reading it takes no thread, and can have a deadline.
func Pollable(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // if it is not open, the first read says so
	return os.NewFile(uintptr(fd), "pipe")
}
