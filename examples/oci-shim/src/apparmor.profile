# Containers may use their own files and the network, but not mount or tune the kernel.
profile oci-shim-default flags=(attach_disconnected, mediate_deleted) {
  capability,
  file,
  network,
  unix,
  umount,
  deny mount,

  signal (receive),
  signal (send) peer=oci-shim-default,
  ptrace (readby, tracedby),
  ptrace (read, trace) peer=oci-shim-default,

  deny /proc/* w,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/{acpi,bus,driver,fs,irq,scsi}/** w,
  deny /proc/sys/{abi,debug,dev,fs,user,vm}/** w,
  deny /proc/sys/kernel/{core_pattern,hotplug,modprobe,poweroff_cmd,sysrq} w,
  deny /sys/{block,bus,class,dev,devices,hypervisor,kernel,module,power}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
