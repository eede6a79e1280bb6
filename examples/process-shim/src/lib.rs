//! A CRI runtime whose containers are host processes.
