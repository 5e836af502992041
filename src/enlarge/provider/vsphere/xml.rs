//! The XML of vSphere's SOAP API, as a tree that can be sent back.
//!
//! A device is changed by sending all of it again, and whatever is left out may be reset. So nothing is mapped to a
//! type that knows only some fields.

use std::fmt;

use quick_xml::escape::escape;

const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

#[derive(Clone, Debug, Default)]
pub struct Element {
    pub name: String,
    /// Its `xsi:type`, such as `VirtualDisk`.
    pub kind: Option<String>,
    /// Set for a reference to a managed object: that object's type.
    pub refers_to: Option<String>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn parse(text: &str) -> Result<Self, roxmltree::Error> {
        Ok(Self::from_node(
            roxmltree::Document::parse(text)?.root_element(),
        ))
    }

    fn from_node(node: roxmltree::Node) -> Self {
        let attribute = |namespace| {
            let mut all = node.attributes();
            all.find(|own| own.name() == "type" && own.namespace() == namespace)
                .map(|own| own.value().to_owned())
        };
        let children: Vec<_> = node
            .children()
            .filter(roxmltree::Node::is_element)
            .map(Self::from_node)
            .collect();
        Self {
            name: node.tag_name().name().to_owned(),
            kind: attribute(Some(SCHEMA_INSTANCE)),
            refers_to: attribute(None),
            text: node
                .text()
                .filter(|_| children.is_empty())
                .unwrap_or_default()
                .to_owned(),
            children,
        }
    }

    pub fn leaf(name: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            text: text.to_owned(),
            ..Self::default()
        }
    }

    pub fn parent(name: &str, children: impl IntoIterator<Item = Self>) -> Self {
        Self {
            name: name.to_owned(),
            children: children.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn reference(name: &str, kind: &str, id: &str) -> Self {
        Self {
            refers_to: Some(kind.to_owned()),
            ..Self::leaf(name, id)
        }
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..self.clone()
        }
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The first at a path such as `backing/uuid`.
    pub fn find(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| {
            parent.children.iter().find(|child| child.name == name)
        })
    }

    /// Empty where there is no such element.
    pub fn text_at(&self, path: &str) -> &str {
        self.find(path).map_or("", |found| &found.text)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (attribute, value) in [("xsi:type", &self.kind), ("type", &self.refers_to)] {
            if let Some(value) = value {
                write!(f, " {attribute}=\"{}\"", escape(value))?;
            }
        }
        write!(f, ">{}", escape(&self.text))?;
        self.children.iter().try_for_each(|child| child.fmt(f))?;
        write!(f, "</{}>", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_read_is_sent_back_whole_and_text_stays_text() {
        let reply = format!(
            r#"<d xmlns:s="{SCHEMA_INSTANCE}" s:type="VirtualDisk"> <new>a &amp; &lt;b&gt;</new><datastore type="Datastore">ds-1</datastore></d>"#
        );
        assert_eq!(
            Element::parse(&reply)
                .unwrap()
                .renamed("device")
                .to_string(),
            r#"<device xsi:type="VirtualDisk"><new>a &amp; &lt;b&gt;</new><datastore type="Datastore">ds-1</datastore></device>"#
        );
    }
}
