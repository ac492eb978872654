//! Where the filter goes in a Kubernetes cluster.

pub struct Placement<'a> {
    pub namespace: &'a str,
    pub target: &'a str,
    pub image: &'a str,
    /// Where the proxy's container has the module.
    pub module: &'a str,
}
